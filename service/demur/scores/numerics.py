"""Small array functions along the last axis. SciPy's own cost several times more per call."""

import numpy as np

from demur.schema.arrays import Floats

TINY = 1e-300


def normalise(weights: Floats) -> Floats:
    # On a short last axis, einsum sums several times faster than `sum`.
    shares: Floats = weights / np.einsum("...k->...", weights)[..., None]
    return shares


def softmax(logits: Floats) -> Floats:
    return normalise(np.exp(logits - logits.max(axis=-1, keepdims=True)))


def entropy(probabilities: Floats) -> Floats:
    """In nats, with 0 log 0 = 0."""
    nats: Floats = 0.0 - np.vecdot(probabilities, np.log(probabilities + TINY))
    return nats


def temper(probabilities: Floats, temperature: float) -> Floats:
    return softmax(np.log(probabilities + TINY) / temperature)

"""Small array functions along the last axis.

A served batch is so small that each NumPy call costs more than its arithmetic, so the scores are
written in few calls. SciPy's own softmax and entropy make several times as many.
"""

import numpy as np
from scipy.special import entr

from demur.schema.arrays import Floats, Ints

_TEMPERATURES = np.geomspace(0.25, 4, 57)


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


class Softmax:
    """With its entropy and its normaliser, which then take no logarithm of each probability."""

    def __init__(self, logits: Floats) -> None:
        largest = logits.max(-1)
        shifted = logits - largest[..., None]
        self.probabilities: Floats = np.exp(shifted)
        mass = self.probabilities.sum(-1)
        self.probabilities /= mass[..., None]
        shifted *= self.probabilities
        log_mass = np.log(mass)
        self.entropy: Floats = log_mass - shifted.sum(-1)
        self.log_sum_exp: Floats = log_mass + largest


def entropy(probabilities: Floats) -> Floats:
    """In nats, with 0 log 0 = 0."""
    nats: Floats = entr(probabilities).sum(-1)
    return nats


def temper(probabilities: Floats, temperature: float) -> Floats:
    """The softmax of the logits divided by `temperature`."""
    weights: Floats = probabilities ** (1 / temperature)
    weights /= weights.sum(-1, keepdims=True)
    return weights


def best_temperature(probabilities: Floats, labels: Ints) -> tuple[float, float]:
    """The least log loss and its temperature."""
    # With no error to hold it back, the fit would sharpen without limit.
    flawless = (probabilities.argmax(axis=1) == labels).all()
    rows = np.arange(len(labels))
    return min(
        (float(-np.log(temper(probabilities, t)[rows, labels] + 1e-300).mean()), float(t))
        for t in ([1.0] if flawless else _TEMPERATURES)
    )

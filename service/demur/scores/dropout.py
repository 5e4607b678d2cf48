"""Scores from sampled predictions: dropout masks, whole-network passes or ensemble members."""

import numpy as np

from demur.schema.arrays import Floats, Outputs
from demur.scores.numerics import entropy, softmax
from demur.scores.offer import Decomposition, Offer
from demur.scores.per_class import PerClass


def offer(outputs: Outputs, *, name: str = "dropout") -> Offer:
    return from_samples(softmax(outputs[f"{name}_logits"]))


def from_samples(samples: Floats) -> Offer:
    """Score probabilities shaped (batch, samples, classes)."""
    per_class = PerClass(samples)
    aleatoric = entropy(samples.reshape(len(samples), -1)) / per_class.samples
    epistemic = np.maximum(entropy(per_class.mean) - aleatoric, 0)
    c_sum = per_class.c.sum(axis=1)
    return Offer(
        probabilities=per_class.mean,
        uncertainty=Decomposition(aleatoric, epistemic, per_class),
        ood=c_sum,
        details={"c_sum": c_sum},
    )

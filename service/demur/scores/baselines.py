"""Scores of the plain baselines."""

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores.method_scores import Offer
from demur.scores.numerics import softmax


def softmax_offer(outputs: Outputs) -> Offer:
    probabilities = softmax(outputs["logits"])
    return Offer(probabilities=probabilities, ood=1 - probabilities.max(axis=1))


def energy_offer(outputs: Outputs) -> Offer:
    energy = -np.logaddexp.reduce(outputs["logits"], axis=1)
    return Offer(ood=energy, details={"energy": energy})


def gamblers_offer(outputs: Outputs) -> Offer:
    logits = outputs["gamblers_logits"]  # the last output is the bet on abstaining
    return Offer(
        probabilities=softmax(logits[:, :-1]), selection=softmax(logits)[:, :-1].sum(axis=1)
    )

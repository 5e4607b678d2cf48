"""Scores of the plain baselines."""

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import softmax


def softmax_scores(outputs: Outputs) -> MethodScores:
    probabilities = softmax(outputs["logits"])
    return MethodScores(probabilities=probabilities, ood=1 - probabilities.max(axis=1))


def energy_scores(outputs: Outputs) -> MethodScores:
    energy = -np.logaddexp.reduce(outputs["logits"], axis=1)
    return MethodScores(ood=energy, details={"energy": energy})


def gamblers_scores(outputs: Outputs) -> MethodScores:
    logits = outputs["gamblers_logits"]  # the last output is the bet on abstaining
    return MethodScores(
        probabilities=softmax(logits[:, :-1]), selection=softmax(logits)[:, :-1].sum(axis=1)
    )

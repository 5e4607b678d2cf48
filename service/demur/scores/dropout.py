"""Scores from sampled predictions: posterior draws, whole-network passes or ensemble members."""

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores.method_scores import Decomposition, MethodScores
from demur.scores.numerics import Softmax, entropy
from demur.scores.per_class import PerClass


def score(outputs: Outputs, *, name: str = "dropout") -> MethodScores:
    samples = Softmax(outputs[f"{name}_logits"])  # (batch, samples, classes)
    per_class = PerClass(samples.probabilities)
    aleatoric = samples.entropy.sum(1) / per_class.samples
    epistemic = np.maximum(entropy(per_class.mean) - aleatoric, 0)
    c_sum = per_class.c.sum(axis=1)
    return MethodScores(
        probabilities=per_class.mean,
        uncertainty=Decomposition(aleatoric, epistemic, per_class),
        ood=c_sum,
        details={"c_sum": c_sum},
    )

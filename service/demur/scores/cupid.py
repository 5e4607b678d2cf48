"""CUPID's two scores. They are in different units and not in nats, so they are never summed."""

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import softmax


def score(outputs: Outputs) -> MethodScores:
    change = softmax(outputs["logits"]) - softmax(outputs["cupid_logits"])
    epistemic = np.abs(change).sum(axis=1)
    variance = np.exp(outputs["cupid_log_var"])
    return MethodScores(
        ood=epistemic,
        details={
            "aleatoric": variance.sum(axis=1) / variance.shape[1],
            "epistemic": epistemic,
            "deviation": outputs["cupid_deviation"],
        },
    )

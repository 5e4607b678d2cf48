"""CUPID's two scores. They are in different units and not in nats, so they are never summed."""

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores.method_scores import Offer
from demur.scores.numerics import softmax


def offer(outputs: Outputs) -> Offer:
    change = softmax(outputs["logits"]) - softmax(outputs["cupid_logits"])
    epistemic = np.abs(change).sum(axis=1)
    variance = np.exp(outputs["cupid_log_var"])
    return Offer(
        ood=epistemic,
        details={
            "aleatoric": variance.sum(axis=1) / variance.shape[1],
            "epistemic": epistemic,
            "deviation": outputs["cupid_deviation"],
        },
    )

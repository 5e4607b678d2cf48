"""MARVEL's scores, from its experts and its outlier expert. Each image is scored by itself."""

import numpy as np
from scipy.special import expit

from demur.schema.arrays import Outputs
from demur.scores.method_scores import MethodScores
from demur.scores.numerics import Softmax, entropy


def score(outputs: Outputs) -> MethodScores:
    logits = outputs["marvel_logits"]  # (batch, experts, classes + 1); the last is the outlier
    experts = logits.shape[1]
    known = Softmax(logits[:, :, :-1])
    probabilities = known.probabilities.sum(1) / experts
    outlier_class = expit(logits[:, :, -1] - known.log_sum_exp).sum(1) / experts
    binary = outputs["marvel_outlier_logits"]
    outlier_expert = expit(binary[:, 1] - binary[:, 0])
    ood = (outlier_class + outlier_expert) / 2
    # The experts differ by design and are no posterior sample, so these two are only proxies.
    expert_entropy = known.entropy.sum(1) / experts
    disagreement = np.maximum(entropy(probabilities) - expert_entropy, 0)
    return MethodScores(
        probabilities=probabilities,
        ood=ood,
        details={
            "confidence": probabilities.max(axis=1),
            "ood": ood,
            "outlier_class": outlier_class,
            "outlier_expert": outlier_expert,
            "expert_entropy": expert_entropy,
            "expert_disagreement": disagreement,
        },
    )

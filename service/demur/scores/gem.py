"""GEM's scores, from a mixture of Dirichlet heads."""

import numpy as np
from scipy.special import digamma

from demur.schema.arrays import Outputs
from demur.scores.method_scores import Decomposition, MethodScores
from demur.scores.numerics import entropy


def score(outputs: Outputs) -> MethodScores:
    alpha, pi, rho = outputs["gem_alpha"], outputs["gem_pi"], outputs["gem_rho"]
    strength = alpha.sum(axis=2)
    heads = alpha / strength[:, :, None]
    # Without rho: a small rho would drive the aleatoric part to 0 on unfamiliar images.
    expected = digamma(strength + 1) - (heads * digamma(alpha + 1)).sum(2)
    aleatoric = (pi * expected).sum(1)
    epistemic = np.maximum(entropy((pi[:, :, None] * heads).sum(1)) - aleatoric, 0)
    evidence = (pi * strength).sum(1)
    classes = alpha.shape[2]
    vacuity = classes / (classes + rho * evidence)
    return MethodScores(
        probabilities=outputs["gem_probabilities"],
        uncertainty=Decomposition(aleatoric, epistemic),
        ood=vacuity,
        details={
            "confidence": outputs["gem_probabilities"].max(axis=1),
            "aleatoric": aleatoric,
            "epistemic": epistemic,
            "vacuity": vacuity,
            "evidence": evidence,
            "density": rho,
            "energy": outputs["gem_energy"],
        },
    )

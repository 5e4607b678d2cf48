"""The distance of a picture's colours and textures, and its veto on the OOD score.

A sum of two scores lets the blind one drown the one that sees. So the OOD score stays its source's
own, except on the few images that look stranger than nearly all known ones. Those are lifted to
the top of the source's range. Each score then keeps about half of the gate's false flags.
"""

import numpy as np

from demur.schema.arrays import Floats, Outputs
from demur.schema.manifest import Veto
from demur.scores.method_scores import MethodScores

APPEARANCE = "appearance"
RARE = 0.005
"""Half of the share of known images that the OOD gate stops."""


def score(outputs: Outputs) -> MethodScores:
    distance = outputs[APPEARANCE]
    return MethodScores(ood=distance, details={"distance": distance})


def fit_veto(ood: Floats, distance: Floats) -> Veto:
    """From the tune images' scores.

    The head has placed its own limit at 1, on many more images. That stands unless these show it
    to be too low, as after few images to fit on, or with another instrument.
    """
    typical, high = np.quantile(ood, [0.5, 1 - RARE]).tolist()
    usual, rare = np.quantile(distance, [0.5, 1 - 2 * RARE]).tolist()
    limit = max(rare, 1)
    # Beyond its limit, each score counts in steps as long as the way there from its median.
    slope = max(high - typical, 1e-6) / max(limit - usual, limit / 10)
    return Veto(limit=limit, score=high, slope=slope)


def with_veto(ood: Floats, distance: Floats, veto: Veto) -> Floats:
    beyond = distance > veto.limit
    if not beyond.any():
        return ood
    return np.where(beyond, np.maximum(ood, veto.score + veto.slope * (distance - veto.limit)), ood)

"""Fixed combinations of several methods' scores, which tuning tries beside the single ones.

They are products, so they have no weight to fit on a small tune split, and none to store.
"""

from collections.abc import Mapping

import numpy as np

from demur.schema.arrays import Floats
from demur.scores.method_scores import MethodScores

JOINT = "joint"


def joint_selection(by_method: Mapping[str, MethodScores], smp: Floats) -> Floats | None:
    """SMP times SYNC's head, lowered by the epistemic scores. None unless all are there."""
    if not by_method.keys() >= {"sync", "dropout", "cupid"}:
        return None
    head, parts = by_method["sync"].selection, by_method["dropout"].uncertainty
    assert head is not None
    assert parts is not None
    return smp * head * np.exp(-parts.epistemic - by_method["cupid"].details["epistemic"])


def joint_ood(by_method: Mapping[str, MethodScores]) -> Floats | None:
    """The distance, raised by GEM's and MARVEL's scores. None unless all are there."""
    if not by_method.keys() >= {"mahalanobis", "gem", "marvel"}:
        return None
    doubt = by_method["gem"].details["vacuity"] + by_method["marvel"].details["ood"]
    return by_method["mahalanobis"].details["distance"] * (1 + doubt / 2)

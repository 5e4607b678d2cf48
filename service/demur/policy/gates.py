"""Set the gates' thresholds from the tune split's scores."""

import math

import numpy as np

from demur.schema.arrays import Floats

FALSE_FLAG_RATE = 0.01


def familiar_gate(scores: Floats) -> float:
    """The score that 1% of known images exceed."""
    return float(np.quantile(scores, 1 - FALSE_FLAG_RATE, method="higher"))


def critical_gate(
    miss_scores: Floats, *, critical_count: int, critical_risk: float
) -> float | None:
    """The loosest gate that holds the critical misses at half of `critical_risk`.

    `miss_scores` are the deferral scores of critical images given a safe label. Returns None
    if they are few enough without a gate.
    """
    allowed = math.floor(critical_count * critical_risk / 2)
    if len(miss_scores) <= allowed:
        return None
    return float(np.nextafter(np.sort(miss_scores)[allowed], -np.inf))

"""Split-conformal prediction sets and out-of-distribution p-values."""

import math

import numpy as np

from demur.schema.arrays import Floats


def set_threshold(true_class_probabilities: Floats, *, level: float) -> float:
    """The probability cut-off whose sets hold the true class for a share `level` of images."""
    rank = math.floor(round((len(true_class_probabilities) + 1) * (1 - level), 9))
    return float(np.sort(true_class_probabilities)[rank - 1]) if rank else 0.0


def p_values(scores: Floats, *, sorted_reference: Floats) -> Floats:
    """(1 + the number of reference scores at least as high) / (n + 1).

    >>> p_values(np.array([0.0, 2.0, 9.0]), sorted_reference=np.array([1.0, 2.0, 3.0])).tolist()
    [1.0, 0.75, 0.25]
    """
    slots = len(sorted_reference) + 1
    return (slots - sorted_reference.searchsorted(scores)) / slots

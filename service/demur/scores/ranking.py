"""How well a score separates two sets of images. Higher scores should mean `positives`."""

import numpy as np

from demur.schema.arrays import Floats


def auroc(*, negatives: Floats, positives: Floats) -> float:
    """P(positive > negative) + P(tie) / 2.

    >>> auroc(negatives=np.array([0.1, 0.4]), positives=np.array([0.4, 0.9]))
    0.875
    """
    ordered = np.sort(negatives)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return float(below.mean() / (2 * len(negatives)))


def fpr95(*, negatives: Floats, positives: Floats) -> float:
    """The share of foreign images let through by the threshold that passes 95% of known ones."""
    return float(np.mean(positives <= np.quantile(negatives, 0.95, method="inverted_cdf")))

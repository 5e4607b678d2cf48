"""The share of low out-of-distribution p-values above which traffic counts as drifted.

The p-values all come from one calibration set, whose sampling error would make a test of
uniformity raise false alarms. The limit allows for that error.
"""

import numpy as np

from demur.policy.binomial import beta_binomial_pmf

LOW_P_VALUE = 0.05
WINDOW = 500
"""The fewest images that a verdict may rest on."""
_QUANTILE = 0.999


def drift_limit(*, calibration_size: int, window: int = WINDOW) -> float:
    """The share of p <= LOW_P_VALUE that `window` familiar images exceed once in a thousand times.

    `calibration_size` is the number of reference scores behind the p-values. The limit for one
    window is safe for any longer one.

    >>> drift_limit(calibration_size=2000)
    0.088
    """
    slots = calibration_size + 1
    low = int(np.sum(np.arange(1, slots + 1) / slots <= LOW_P_VALUE))
    if not low:
        return 0.0  # So few reference scores give no low p-value at all.
    pmf = beta_binomial_pmf(up_to=window, trials=window, a=low, b=slots - low)
    return int(pmf.cumsum().searchsorted(_QUANTILE)) / window

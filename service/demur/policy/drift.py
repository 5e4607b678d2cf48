"""The share of low out-of-distribution p-values above which traffic counts as drifted.

The p-values all come from one calibration set, whose sampling error would make a test of
uniformity raise false alarms. The limit allows for that error.
"""

import numpy as np

from demur.claims.binomial import beta_binomial_pmf
from demur.schema.arrays import Floats

LOW_P_VALUE = 0.05
WINDOW = 500
"""The fewest images that a verdict may rest on."""
ONE_LOOK = 0.001
"""The chance of a false verdict on one batch of images."""
ALERT = 0.01 / (7 * 24 * 12)
"""The same for the alert. It must hold for five minutes, so it is false in 1% of weeks at most."""


def drift_limit(p_values: Floats, *, group_size: float = 1, chance: float = ONE_LOOK) -> float:
    """The share of low p-values that WINDOW familiar images exceed with this `chance`.

    `p_values` are those of the calibration units that the images should be like. A group's images
    may all be low together, so they count as one. The limit is safe for any longer window.

    >>> p_values = np.arange(2, 2002) / 2001
    >>> drift_limit(p_values), drift_limit(p_values, chance=ALERT)
    (0.088, 0.106)
    """
    low, units = int(np.sum(p_values <= LOW_P_VALUE)), max(round(WINDOW / group_size), 1)
    if low == len(p_values):
        return 1.0
    pmf = beta_binomial_pmf(up_to=units, trials=units, a=low + 1, b=len(p_values) - low)
    return min(int(pmf.cumsum().searchsorted(1 - chance)), units) / units

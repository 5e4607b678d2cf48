"""The limits past which traffic counts as drifted: on low OOD p-values, and on the class mix.

Both compare with one calibration set, whose sampling error would make a plain test raise false
alarms. The limits allow for that error.
"""

import numpy as np

from demur.claims.binomial import beta_binomial_pmf
from demur.schema.arrays import Bools, Floats, Ints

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
    low = int(np.sum(p_values <= LOW_P_VALUE))
    return _highest_share(low / len(p_values), len(p_values), WINDOW / group_size, chance)


def class_shares(guesses: Ints, sizes: Floats, classes: int) -> Floats:
    """Each class's share of the images, from one best guess of each group and the group's size."""
    shares: Floats = np.bincount(guesses, weights=sizes, minlength=classes) / sizes.sum()
    return shares


def class_limits(
    guesses: Ints, sizes: Floats, classes: int, *, group_size: float, chance: float = ONE_LOOK
) -> list[tuple[float, float]]:
    """For each class, its lowest and highest share of WINDOW best guesses that is not drift.

    Familiar images pass one of them with this `chance` in all. They are safe for a longer window.

    >>> class_limits(np.arange(2000) % 2, np.ones(2000), 2, group_size=1)
    [(0.412, 0.588), (0.412, 0.588)]
    """
    # Older bundles kept only the mean size. A share of groups then bounds the share of images.
    slack = group_size if (sizes == 1).all() else 1

    def highest(members: Bools) -> float:
        share = float(np.average(members, weights=sizes))
        # A class whose groups are larger than the others' varies more than the mean size implies.
        spread = np.sum((sizes * (members - share)) ** 2) / sizes.sum()
        alike = max(spread / max(share * (1 - share), 1e-12), sizes @ sizes / sizes.sum())
        window = WINDOW / max(alike, group_size)
        found = _highest_share(share, sizes.sum() / alike, window, chance / (2 * classes))
        return 1 - (1 - found) / slack

    return [
        (round(1 - highest(guesses != each), 6), round(highest(guesses == each), 6))
        for each in range(classes)
    ]


def _highest_share(share: float, calibrated: float, window: float, chance: float) -> float:
    """The share that `window` new units exceed with this chance, if `calibrated` had `share`."""
    if share >= 1:
        return 1.0
    units, hits = max(round(window), 1), share * calibrated
    pmf = beta_binomial_pmf(up_to=units, trials=units, a=hits + 1, b=calibrated - hits)
    return min(int(pmf.cumsum().searchsorted(1 - chance)), units) / units

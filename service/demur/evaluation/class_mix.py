"""Weights that turn the data's class mix into another."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import gammaincinv

from demur.claims.binomial import DELTA
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.errors import UsageError

# Shares are typed to a few digits, so they may miss 1 by this much.
_ROUNDING = 0.02


def complete_mix(shares: Mapping[str, float], *, classes: Sequence[str], labels: Ints) -> Floats:
    """Every class's share. Those not named divide what is left as they divide `labels`.

    >>> complete_mix({"a": 0.6}, classes="abc", labels=np.array([0, 1, 2, 2, 2])).round(9).tolist()
    [0.6, 0.1, 0.3]
    """
    counts = np.bincount(labels, minlength=len(classes))
    mix = np.array([shares.get(name, 0.0) for name in classes])
    if absent := [classes[index] for index in np.flatnonzero((mix > 0) & (counts == 0)).tolist()]:
        raise UsageError(
            f"The class mix has {', '.join(absent)}, but the data has no such image. Add some."
        )
    others = counts * np.array([name not in shares for name in classes])
    left = 1 - mix.sum()
    if left < -_ROUNDING or (left > _ROUNDING and not others.any()):
        raise UsageError(f"The class mix adds up to {mix.sum():.1%}. Make it add up to 100%.")
    if left > 0 and others.any():
        mix += left * others / others.sum()
    whole: Floats = mix / mix.sum()
    return whole


def weighted_upper_bound(
    mix: Floats, labels: Ints, events: Bools, *, among: Bools, groups: Ints
) -> float:
    """Fay and Feuer's gamma bound on a reweighted rate. Approximate: it takes `among` as known.

    The rate counts every image, and a group's failures are one event of their summed weight. It
    allows for one more event in the class whose groups weigh the most, so a class that is common
    at the site and rare here cannot look safe by luck.
    """
    weights = per_case(mix, labels)[labels]
    if not (total := weights @ among):
        return 1.0
    of_its_group = np.bincount(groups, weights)[groups]
    usual = np.bincount(labels, of_its_group) / np.maximum(np.bincount(labels), 1)
    hits = np.append(np.bincount(groups, weights * (events & among)), usual.max())
    mean, variance = hits.sum(), hits @ hits
    return min(1.0, float(gammaincinv(mean**2 / variance, 1 - DELTA) * variance / mean / total))


def per_case(mix: Floats, labels: Ints) -> Floats:
    return mix / np.maximum(np.bincount(labels, minlength=len(mix)), 1)

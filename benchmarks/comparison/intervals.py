"""A 95% interval for a difference, which allows for the luck of the seeds and of the images."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

Rows = Mapping[str, np.ndarray]
"""Row numbers into each set of images."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def mean_over_seeds(
    by_seed: Callable[[Rows], np.ndarray], groups: Mapping[str, np.ndarray], *, resamples: int = 400
) -> Interval:
    """`by_seed` gives a figure for each seed. `groups` has each image's group, set by set.

    The variance between seeds is added to that between bootstrap samples of whole groups. What
    one seed does on one image counts in both, so the interval errs on the wide side. Its degrees
    of freedom are Welch and Satterthwaite's.
    """
    rng, members = np.random.default_rng(0), {name: _members(each) for name, each in groups.items()}
    found = by_seed({name: np.arange(len(each)) for name, each in groups.items()})
    draws = [
        by_seed({name: _resample(each, rng) for name, each in members.items()}).mean()
        for _ in range(resamples)
    ]
    seeds, images = found.var(ddof=1) / len(found), np.var(draws, ddof=1)
    freedom = (len(found) - 1) * (1 + images / seeds) ** 2 if seeds else np.inf
    value, reach = float(found.mean()), float(stdtrit(freedom, 0.975) * np.sqrt(seeds + images))
    return Interval(value, value - reach, value + reach)


def _members(groups: np.ndarray) -> np.ndarray:
    """A row of image numbers for each group, padded with -1."""
    _, sizes = np.unique(groups, return_counts=True)
    table = np.full((len(sizes), sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(groups, kind="stable")
    return table


def _resample(members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    drawn = members[rng.integers(len(members), size=len(members))]
    return drawn[drawn >= 0]

"""Independent units. Images of one group are correlated, so a group counts once."""

from collections.abc import Sequence

import numpy as np

from demur.schema.arrays import Floats


def one_per_group(groups: Sequence[str], *, seed: int) -> Floats:
    """Weight 1 for one image of each group, drawn at random, and 0 for the others."""
    order = np.random.default_rng(seed).permutation(len(groups))
    weights = np.zeros(len(groups))
    weights[order[np.unique(np.asarray(groups)[order], return_index=True)[1]]] = 1
    return weights


def share_of_group(groups: Sequence[str]) -> Floats:
    """Weight 1 / its group's size for each image. Less noisy than a draw, but void in a test."""
    _, group, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    return 1 / sizes[group]

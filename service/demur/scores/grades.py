"""Scores of classes that are ordered grades. `probabilities` is in the order of the classes."""

import numpy as np

from demur.schema.arrays import Floats, Ints
from demur.schema.manifest import Scale

WITHIN = "within"
"""The selection score of a model whose labels may be some grades off."""
LIKELIEST, MEDIAN = "likeliest", "median"


def mean_grade(probabilities: Floats, scale: Scale) -> Floats:
    """Counting the lowest grade as 0.

    >>> mean_grade(np.array([[0.5, 0.25, 0.25]]), Scale(ranks=(2, 0, 1))).tolist()
    [1.25]
    """
    mean: Floats = (probabilities * scale.ranks).sum(axis=-1)
    return mean


def best_guess(probabilities: Floats, source: str | None, scale: Scale | None) -> Ints:
    """The likeliest class, unless `source` asks for the median grade.

    >>> best_guess(np.array([[0.3, 0.4, 0.3]]), MEDIAN, Scale(ranks=(2, 0, 1))).tolist()
    [2]
    """
    guess: Ints = probabilities.argmax(axis=1)
    if source == MEDIAN:
        assert scale
        rising = np.argsort(scale.ranks)
        guess = rising[(probabilities[:, rising].cumsum(axis=1) >= 0.5).argmax(axis=1)]
    return guess


def probability_within(probabilities: Floats, guess: Ints, scale: Scale) -> Floats:
    """That the truth is close enough to `guess`. It is exactly 1 where no grade is too far."""
    beyond = probabilities.sum(axis=1, where=scale.too_far_from(guess))
    close: Floats = np.maximum(1 - beyond, 0)
    return close

"""Shares, AUROC and other figures, each with a two-sided 95% interval that allows for groups.

Each image's influence on the estimate is summed within its group, which gives the variance (for
AUROC, DeLong's as Obuchowski extends it to clusters). The interval is then Clopper and Pearson's
for the number of independent trials with that variance (Korn and Graubard, 1998). It is
approximate, but stays within 0 to 1, and does not shrink to a point at a perfect score.

`groups` numbers each image's group from 0.
"""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from demur.claims.binomial import DELTA
from demur.evaluation.results import Estimate
from demur.schema.arrays import Bools, Floats, Ints


def share(events: Bools, weights: Floats, groups: Ints) -> Estimate | None:
    """The weighted share of events. None if no image has any weight."""
    return _estimate(*share_and_trials(events, weights, groups)) if weights.any() else None


def share_and_trials(events: Bools, weights: Floats, groups: Ints) -> tuple[float, float]:
    """The weighted share of events, and how many independent trials it is as good as."""
    if not (total := weights.sum()):
        return 0, 0
    hits = weights @ events
    value = float(hits / (hits + weights @ ~events))
    influence = (events - value) * weights / total
    fewest = total**2 / np.sum(np.bincount(groups, weights=weights) ** 2)
    most = total**2 / (weights @ weights)
    if fewest < 2 or value in (0, 1):
        return value, float(fewest)
    trials = _trials(value, influence, groups, if_alike=most, most=most)
    # Korn and Graubard's allowance for a variance that is estimated from few groups.
    allowance = (ndtri(DELTA / 2) / stdtrit(fewest - 1, DELTA / 2)) ** 2
    return value, float(max(trials * allowance, min(trials, fewest)))


def posterior(prior: float, if_true: Estimate, if_false: Estimate) -> Estimate:
    """Bayes' rule, from a call's rate among the true and the false cases, and at their ends.

    That is conservative. An interval on the reweighted calls would not allow for a false one that
    is rare here and weighs much at the site.
    """

    def bayes(true: float, false: float) -> float:
        return prior * true / (prior * true + (1 - prior) * false)

    return Estimate(
        value=bayes(if_true.value, if_false.value),
        low=bayes(if_true.low, if_false.high),
        high=bayes(if_true.high, if_false.low),
    )


def mean_recall(right: Bools, labels: Ints, groups: Ints) -> Estimate:
    """Balanced accuracy over the labels that occur."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(classes, weights=right) / sizes
    influence = (right - recalls[classes]) / (sizes[classes] * len(sizes))
    # A small class that happens to be all right or all wrong shows no variance of its own.
    most = len(sizes) ** 2 / np.sum(1 / sizes)
    fewest = len(sizes) ** 2 / np.sum(1 / np.bincount(np.unique([classes, groups], axis=1)[0]))
    value = float(recalls.mean())
    return _estimate(value, _trials(value, influence, groups, if_alike=fewest, most=most))


def auroc(scores: Floats, positive: Bools, groups: Ints) -> Estimate | None:
    """None unless there are both positive and negative images."""
    if positive.all() or not positive.any():
        return None
    wins = np.empty(len(scores))
    wins[positive] = _share_below(scores[positive], scores[~positive])
    wins[~positive] = 1 - _share_below(scores[~positive], scores[positive])
    area = float(wins[positive].mean())
    influence = (wins - area) / np.where(positive, positive.sum(), (~positive).sum())
    fewest = min(len(np.unique(groups[side])) for side in (positive, ~positive))
    return _estimate(area, _trials(area, influence, groups, if_alike=fewest, most=len(scores)))


def bounded(value: float, influence: Floats, groups: Ints, *, low: float, high: float) -> Estimate:
    """Any figure that lies between `low` and `high`, from each image's influence on it."""
    span, units = high - low, len(np.unique(groups))
    part = float(np.clip((value - low) / span, 0, 1))
    found = _estimate(part, _trials(part, influence / span, groups, if_alike=units, most=np.inf))
    return Estimate(**{name: low + span * each for name, each in found})


def _share_below(scores: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    below = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return below / (2 * len(others))


def _trials(
    value: float, influence: Floats, groups: Ints, *, if_alike: float, most: float
) -> float:
    variance = np.sum(np.bincount(groups, weights=influence) ** 2)
    return float(min(value * (1 - value) / variance, most) if variance > 1e-20 else if_alike)


def _estimate(value: float, trials: float) -> Estimate:
    hits, misses = value * trials, (1 - value) * trials
    return Estimate(
        value=value,
        low=float(betaincinv(hits, misses + 1, DELTA / 2)) if hits else 0.0,
        high=float(betaincinv(hits + 1, misses, 1 - DELTA / 2)) if misses else 1.0,
    )

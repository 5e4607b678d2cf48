"""Metrics as functions on arrays. `probabilities` is (images, classes); the rest is (images,).

`uncertainty` is any score by which the highest is deferred first: negate a confidence.
Ties keep the order of the images.
"""

import numpy as np

from demur.schema.arrays import Bools, Floats, Ints

_AUSC_GRID = np.linspace(0.05, 1, 200)
_BINS = 15


def accuracy(guesses: Ints, labels: Ints) -> float:
    return float(np.mean(guesses == labels))


def balanced_accuracy(guesses: Ints, labels: Ints) -> float:
    """The mean recall of the classes that occur in `labels`.

    >>> balanced_accuracy(np.array([0, 0, 0, 0]), np.array([0, 0, 0, 2]))
    0.5
    """
    images, right = np.bincount(labels), np.bincount(labels, weights=guesses == labels)
    return float(np.mean(right[images > 0] / images[images > 0]))


def confidence_bin(confidence: Floats) -> Ints:
    return np.clip(np.ceil(confidence * _BINS).astype(np.intp) - 1, 0, _BINS - 1)


def ece(probabilities: Floats, labels: Ints) -> float:
    """Expected calibration error of the top probability, in bins of equal width."""
    confidence = probabilities.max(axis=1)
    gap = confidence - (probabilities.argmax(axis=1) == labels)
    place = confidence_bin(confidence)
    return float(np.abs(np.bincount(place, weights=gap)).sum() / len(labels))


def brier(probabilities: Floats, labels: Ints) -> float:
    """The squared distance from the one-hot truth, summed over classes: 0 to 2."""
    truth = probabilities[np.arange(len(labels)), labels]
    return float(np.mean(np.vecdot(probabilities, probabilities) - 2 * truth + 1))


def risk_curve(uncertainty: Floats, wrong: Bools) -> Floats:
    """The error rate among the 1, 2, ... least uncertain images."""
    errors = wrong[np.argsort(uncertainty, kind="stable")].cumsum()
    curve: Floats = errors / np.arange(1, len(wrong) + 1)
    return curve


def critical_miss_curve(uncertainty: Floats, *, truly: Bools, safe: Bools) -> Floats:
    """The share of all critical images that is missed, if 1, 2, ... of the `safe` guesses are kept.

    Only a safe guess can be a miss, so only those are deferred. Counting among the critical images
    that are kept would punish a score for deferring those that were rightly called critical.
    """
    curve: Floats = truly[safe][np.argsort(uncertainty[safe], kind="stable")].cumsum() / truly.sum()
    return curve


def at_coverage(curve: Floats, coverages: Floats) -> Floats:
    """Read a curve where coverage c keeps max(1, ceil(c N)) images."""
    # Rounded first: 0.07 * 100 is a hair above 7.
    kept = np.ceil(np.round(coverages * len(curve), 9)).astype(np.intp)
    values: Floats = curve[np.maximum(kept, 1) - 1]
    return values


def aurc(curve: Floats) -> float:
    """The area under a risk curve: its mean over every coverage."""
    return float(curve.mean())


def ausc(curve: Floats) -> float:
    """The area under a risk or critical-miss curve from 5% to 100% coverage, not rescaled.

    >>> round(ausc(risk_curve(np.arange(5.0), np.array([0, 0, 1, 0, 1], bool))), 6)
    0.196206
    """
    return float(np.trapezoid(at_coverage(curve, _AUSC_GRID), _AUSC_GRID))

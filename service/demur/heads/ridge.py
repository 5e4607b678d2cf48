"""A classifier for few labels: ridge regression from all the layers to the classes.

Cross-validation chooses how strong the ridge is, and whether the early or the late layers count
more. A Gaussian kernel is hardly more accurate, and would put each image's features in the bundle.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.encoders.encoder import LOGITS
from demur.heads.job import HeadJob
from demur.schema.arrays import Floats, Ints, Vectors
from demur.scores.numerics import Softmax

_TILTS = (1, 3, 1 / 3)
_STRENGTHS = np.geomspace(30, 1e-3, 10).tolist()
_SHARPNESSES = np.geomspace(0.5, 64, 36).tolist()


class Ridge(NamedTuple):
    tilt: float
    """How many times more each layer counts than the one before it."""
    strength: float
    sharpness: float
    """Turns the fitted values, which are about 0 to 1, into logits."""


class Linear(NamedTuple):
    """Its values are `(inputs - mean) @ weights + bias`."""

    mean: Floats
    weights: Floats
    bias: Floats


def add_classifier(job: HeadJob, ridge: Ridge) -> None:
    build, names, classes = job.build, job.encoder.features, len(job.data.classes)
    layers, targets = [job.known[name] for name in names], np.eye(classes)[job.sample.labels]
    mean, weights, bias = next(solutions(layers, targets, ridge.tilt, [ridge.strength]))
    centred = build.op("Sub", build.op("Concat", *names, axis=1), mean)
    build.dense(centred, ridge.sharpness * weights, ridge.sharpness * bias)
    build.output_last(LOGITS, [classes])


def choose_ridge(layers: Sequence[Vectors], labels: Ints, folds: Ints, *, classes: int) -> Ridge:
    """The one with the least log loss, when each fold is predicted from the others."""
    targets, inputs, losses = np.eye(classes)[labels], np.hstack(layers), {}
    # One imagined error keeps a flawless head from sharpening until all its scores are tied.
    smoothed = targets + (1 / classes - targets) / len(labels)
    for tilt in _TILTS[: None if len(layers) > 1 else 1]:
        values = np.empty((len(_STRENGTHS), *targets.shape))
        for out in (folds == fold for fold in np.unique(folds)):
            fits = solutions([each[~out] for each in layers], targets[~out], tilt, _STRENGTHS)
            values[:, out] = [(inputs[out] - mean) @ weights + bias for mean, weights, bias in fits]
        for strength, held_out in zip(_STRENGTHS, values, strict=True):
            for sharpness in _SHARPNESSES:
                logits = sharpness * held_out
                loss = Softmax(logits).log_sum_exp.sum() - np.sum(smoothed * logits)
                losses[Ridge(tilt, strength, sharpness)] = loss
    return min(losses, key=losses.__getitem__)


def floored(spread: NDArray[Any]) -> NDArray[Any]:
    """To divide channels by. One that is dead in these images must not blow up in another."""
    raised: NDArray[Any] = spread + 0.1 * spread.mean() + 1e-6
    return raised


def solutions(
    layers: Sequence[Vectors], targets: Floats, tilt: float, strengths: Sequence[float]
) -> Iterator[Linear]:
    """One for each strength. The inputs are evened out, so that a typical image has length 1."""
    shares = tilt ** np.arange(len(layers), dtype=float)
    shares /= shares.sum()
    spreads = (each.std(axis=0, dtype=float) for each in layers)
    scale = np.concatenate(
        [
            np.sqrt(share / len(spread)) / floored(spread)
            for share, spread in zip(shares, spreads, strict=True)
        ]
    )
    inputs = np.hstack(layers, dtype=float)
    mean, bias = inputs.mean(axis=0), targets.mean(axis=0)
    inputs -= mean
    inputs *= scale
    # Both forms give the same weights. The smaller matrix is the quicker.
    is_wide = inputs.shape[1] > len(inputs)
    sizes, axes = np.linalg.eigh(inputs @ inputs.T if is_wide else inputs.T @ inputs)
    along = axes.T @ (targets - bias if is_wide else inputs.T @ (targets - bias))
    for strength in strengths:
        solved = axes @ (along / (sizes[:, None] + strength))
        yield Linear(mean, scale[:, None] * (inputs.T @ solved if is_wide else solved), bias)

"""The heads that read a frozen model's features. Each adds its output to the graph."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.random import Generator

from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.quality_examples import altered_copies
from demur.schema.arrays import Ints, Pixels
from demur.scores.quality import KNOWN
from demur.wrapping.graphs import Builder
from demur.wrapping.perceptron import Perceptron, dropout_masks
from demur.wrapping.taps import Vectors

_DROPOUT = 0.4
_SAMPLES = 30
# The features know the classes and are nearly blind to colour. The first layers are the reverse.
_FIRST_TAP_SHARE = 0.2
_MAX_SYNTHETIC = 2000
_BATCH = 32
_TINY = 1e-12


def add_dropout(
    build: Builder, tap: str, features: Vectors, labels: Ints, *, classes: int, rng: Generator
) -> None:
    """Fixed masks on the last layer's weights make all samples one matrix product."""
    head = Perceptron.fit(features, labels, classes=classes, dropout=_DROPOUT, rng=rng)
    weights = np.hstack(
        [mask[:, None] * head.last for mask in dropout_masks(_SAMPLES, rate=_DROPOUT, rng=rng)]
    )
    logits = build.dense(head.hidden(build, tap), weights, np.tile(head.last_bias, _SAMPLES))
    build.output("dropout_logits", logits, [_SAMPLES, classes])


def add_mahalanobis(
    build: Builder, taps: Sequence[str], vectors: Sequence[Vectors], labels: Ints
) -> None:
    """The distance to the nearest class at both ends of the model, where a typical image has 1."""
    shares = {0: _FIRST_TAP_SHARE, -1: 1 - _FIRST_TAP_SHARE} if len(taps) > 1 else {-1: 1.0}
    ends = [_distance(build, taps[end], vectors[end], labels, shares[end]) for end in shares]
    build.output("mahalanobis", build.op("Sum", *ends), [])


def _distance(build: Builder, tap: str, vectors: Vectors, labels: Ints, share: float) -> str:
    count, width = vectors.shape
    points = vectors.astype(np.float64)
    if width > 2:  # Fewer numbers than that say little by their direction alone.
        points /= np.sqrt(np.mean(points**2, axis=1, keepdims=True) + _TINY)
        power = build.reduce("ReduceMean", build.op("Mul", tap, tap), 1, keep=True)
        tap = build.op("Div", tap, build.op("Sqrt", build.op("Add", power, _TINY)))
    present, member = np.unique(labels, return_inverse=True)
    means = np.stack([points[labels == label].mean(axis=0) for label in present])
    residuals = points - means[member]
    covariance = residuals.T @ residuals / count
    # A few hundred images leave most directions of a wide layer unmeasured, hence the ridge.
    ridge = max(0.05 * width / count, 1e-3) * covariance.diagonal().mean() + 1e-6
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(width))).T
    typical = np.median(np.linalg.norm(residuals @ whitening, axis=1))
    whitening *= share / max(typical, 1e-3)
    origin = means.mean(axis=0)
    centres = (means - origin) @ whitening

    white = build.op("MatMul", build.op("Sub", tap, origin), whitening)
    closeness = build.dense(white, centres.T, -(centres**2).sum(axis=1) / 2)
    nearest = build.op("Gather", centres, build.op("ArgMax", closeness, axis=1, keepdims=0))
    return build.reduce("ReduceL2", build.op("Sub", white, nearest), 1)


def add_quality(
    build: Builder,
    taps: Sequence[str],
    known: Sequence[Vectors],
    *,
    data: LabelledImages,
    read: Callable[[Iterable[Pixels]], list[Vectors]],
    rng: Generator,
) -> None:
    """Known, spoilt or foreign, learnt from altered copies of `data`. `read` returns their taps."""
    count = min(2 * len(data), _MAX_SYNTHETIC)
    copies = altered_copies(data, count=count, batch=_BATCH, rng=rng)
    examples = [(known, KNOWN), *((read(batches), label) for batches, label in copies)]
    inputs = np.vstack([np.hstack(vectors) for vectors, _ in examples])
    labels = np.concatenate([np.full(len(vectors[0]), label) for vectors, label in examples])
    head = Perceptron.fit(inputs, labels, classes=3, rng=rng)
    hidden = head.hidden(build, build.op("Concat", *taps, axis=1))
    build.output("quality_logits", build.dense(hidden, head.last, head.last_bias), [3])

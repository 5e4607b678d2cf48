"""The quality head: known, spoilt or foreign, from layers' channel means and the mean colour."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.random import Generator
from onnx import TensorProto

from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import soften, spoil
from demur.heads.builder import Builder
from demur.heads.perceptron import Perceptron, fit_perceptron
from demur.progress import SILENT, Progress, counted
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels, Vectors
from demur.scores.quality import FOREIGN, KNOWN, SPOILT

# Green, and how far red and blue are from it. In logarithms, darkness is then the first axis and
# a tint is across it. A backbone that never saw a dark picture confuses the two.
COLOUR_AXES = np.array([(0, 1, 0), (1, -1, 0), (0, -1, 1)], np.float32).T
_BATCH = 64


def add_mean_colour(build: Builder) -> str:
    rows = build.reduce("ReduceMean", build.op("Cast", INPUT_NAME, to=TensorProto.FLOAT), 1)
    colour = build.op("Add", build.reduce("ReduceMean", rows, 1), 1.0)
    return build.op("MatMul", build.op("Log", colour), COLOUR_AXES)


def fit_quality(
    data: LabelledImages,
    known: Vectors,
    read: Callable[[Iterable[Pixels]], Vectors],
    *,
    max_copies: int,
    outliers: Pixels | None = None,
    rng: Generator,
    progress: Progress = SILENT,
) -> Perceptron:
    """Fit on `known`, the features of `data`, and on those that `read` gives for altered copies."""

    def altered(alter: Callable[[Pixels, Generator], Pixels], count: int) -> Iterator[Pixels]:
        for rows in np.array_split(rng.integers(len(data), size=count), 1 + count // _BATCH):
            yield np.stack([alter(image, rng) for image in data.pixels(rows)])

    count = min(2 * len(data), max_copies)
    real = data.store[:0] if outliers is None else outliers[:count]
    total = count // 2 + 3 * count // 4 + count + len(real)
    with progress.steps("Reading spoilt and foreign copies", total) as advance:
        soft, spoilt, foreign = (
            read(counted(batches, advance))
            for batches in (
                altered(lambda image, rng: soften(image, rng.random(), rng), count // 2),
                altered(spoil, 3 * count // 4),
                altered(make_foreign, count),
            )
        )
        # Twice, since nearly half the foreign copies are spoilt too, and would claim mild noise.
        examples = [(known, KNOWN), (soft, KNOWN), *[(spoilt, SPOILT)] * 2, (foreign, FOREIGN)]
        if len(real):
            batches = np.array_split(real, 1 + len(real) // _BATCH)
            examples.append((read(counted(batches, advance)), FOREIGN))
    inputs = np.vstack([vectors for vectors, _ in examples])
    labels = np.concatenate([np.full(len(vectors), label) for vectors, label in examples])
    return fit_perceptron(inputs, labels, width=64, classes=3, rng=rng)

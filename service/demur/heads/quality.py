"""The quality head: known, spoilt or foreign, from layers' channel means and the mean colour."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from onnx import TensorProto

from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import soften, spoil
from demur.encoders.encoder import COLOUR
from demur.heads.job import HeadJob, Read
from demur.heads.perceptron import fit_perceptron
from demur.progress import counted
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels, Vectors
from demur.scores.quality import FOREIGN, KNOWN, SPOILT

# Green, and how far red and blue are from it. In logarithms, darkness is then the first axis and
# a tint is across it. A backbone that never saw a dark picture confuses the two.
_COLOUR_AXES = np.array([(0, 1, 0), (1, -1, 0), (0, -1, 1)], np.float32).T
_BATCH = 64
# Each copy costs a pass of the encoder. A large one was pretrained, and already tells blur and
# noise, so it needs fewer.
_COPIES_TIMES_BYTES = 64 * 10**9
_FEWEST_COPIES, _MOST_COPIES = 800, 8000


def add_quality(job: HeadJob) -> bool:
    # Blur and noise show in early layers. The last has learnt to ignore them.
    if len(layers := job.encoder.layers) < 2:
        return False
    colour = add_colour(job)
    inputs = job.build.op("Concat", *layers, colour, axis=1)
    known = [*(job.known[name] for name in layers), *job.reader([colour])(job.sample.batches())]
    rng = np.random.default_rng([job.seed, 1])
    # int8 strays furthest on odd images, so the head must meet both graphs there.
    copies = _read_copies(job, job.reader([inputs], mixed=True), rng)
    examples = [(np.hstack(known), KNOWN), *copies]
    vectors = np.vstack([each for each, _ in examples])
    labels = np.concatenate([np.full(len(each), label) for each, label in examples])
    fit_perceptron(vectors, labels, width=64, classes=3, rng=rng).add_to(job.build, inputs)
    job.build.output_last("quality_logits", [3])
    return True


def add_colour(job: HeadJob) -> str:
    build, colour = job.build, COLOUR
    if COLOUR not in job.encoder.outputs:
        # Every seventh row is enough, and beside a small encoder the rest would cost time.
        rows = build.op("Gather", INPUT_NAME, np.arange(2, job.data.store.shape[1], 7), axis=1)
        columns = build.reduce("ReduceMean", build.op("Cast", rows, to=TensorProto.FLOAT), 1)
        colour = build.reduce("ReduceMean", columns, 1)
    return build.op("MatMul", build.op("Log", build.op("Add", colour, 1.0)), _COLOUR_AXES)


def _read_copies(job: HeadJob, read: Read, rng: Generator) -> list[tuple[Vectors, int]]:
    """Altered copies of the images, and any real outliers, each set with its label."""
    data = job.data

    def altered(alter: Callable[[Pixels, Generator], Pixels], count: int) -> Iterator[Pixels]:
        for rows in np.array_split(rng.integers(len(data), size=count), 1 + count // _BATCH):
            yield np.stack([alter(image, rng) for image in data.pixels(rows)])

    affordable = _COPIES_TIMES_BYTES // job.encoder.graphs["float32"].ByteSize()
    count = min(max(affordable, _FEWEST_COPIES), _MOST_COPIES, 2 * len(data))
    real = data.store[:0] if job.outliers is None else job.outliers[:count]
    total = count // 2 + 3 * count // 4 + count + len(real)
    with job.progress.steps("Reading spoilt and foreign copies", total) as advance:
        soft, spoilt, *foreign = (
            read(counted(batches, advance))[0]
            for batches in (
                altered(lambda image, rng: soften(image, rng.random(), rng), count // 2),
                altered(spoil, 3 * count // 4),
                altered(make_foreign, count),
                *([np.array_split(real, 1 + len(real) // _BATCH)] if len(real) else []),
            )
        )
    # Twice, since nearly half the foreign copies are spoilt too, and would claim mild noise.
    return [(soft, KNOWN), *[(spoilt, SPOILT)] * 2, (np.vstack(foreign), FOREIGN)]

"""The quality head: known, spoilt or foreign, from layers' channel means and the mean colour."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from onnx import TensorProto

from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import soften, spoil
from demur.encoders.encoder import COLOUR
from demur.heads.job import HeadJob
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


class Copies(NamedTuple):
    """The head's inputs for some altered images, or for real outliers, all of one kind."""

    vectors: Vectors
    label: int
    units: Sequence[str] | None
    """The unit that each was made from."""

    def of(self, data: LabelledImages) -> Vectors:
        """Only those that were made from `data`."""
        return self.vectors[np.isin(self.units, data.units)] if self.units else self.vectors


def add_quality(job: HeadJob, *, copies: Sequence[Copies] = ()) -> bool:
    if not _has_early_layers(job):
        return False
    layers, colour = job.encoder.layers, add_colour(job)
    inputs = job.build.op("Concat", *layers, colour, axis=1)
    known = [*(job.known[name] for name in layers), *job.reader([colour])(job.sample.batches())]
    rng = np.random.default_rng([job.seed, 1])
    copies = copies or _read_copies(job, inputs, rng)
    examples = [(np.hstack(known), KNOWN), *((each.of(job.data), each.label) for each in copies)]
    vectors = np.vstack([each for each, _ in examples])
    labels = np.concatenate([np.full(len(each), label) for each, label in examples])
    fit_perceptron(vectors, labels, width=64, classes=3, rng=rng).add_to(job.build, inputs)
    job.build.output_last("quality_logits", [3])
    return True


def shared_copies(job: HeadJob) -> list[Copies]:
    """Read once, for heads that are each fitted on a part of the job's images."""
    if not _has_early_layers(job):
        return []
    inputs = job.build.op("Concat", *job.encoder.layers, add_colour(job), axis=1)
    return _read_copies(job, inputs, np.random.default_rng([job.seed, 4]))


def _has_early_layers(job: HeadJob) -> bool:
    """Blur and noise show in early layers. The last has learnt to ignore them."""
    return len(job.encoder.layers) > 1


def add_colour(job: HeadJob) -> str:
    build, colour = job.build, COLOUR
    if COLOUR not in job.encoder.outputs:
        # Every seventh row is enough, and beside a small encoder the rest would cost time.
        rows = build.op("Gather", INPUT_NAME, np.arange(2, job.data.store.shape[1], 7), axis=1)
        columns = build.reduce("ReduceMean", build.op("Cast", rows, to=TensorProto.FLOAT), 1)
        colour = build.reduce("ReduceMean", columns, 1)
    return build.op("MatMul", build.op("Log", build.op("Add", colour, 1.0)), _COLOUR_AXES)


def _read_copies(job: HeadJob, inputs: str, rng: Generator) -> list[Copies]:
    """Altered copies of the images, and any real outliers."""
    # int8 strays furthest on odd images, so the head must meet both graphs there.
    data, read = job.data, job.reader([inputs], mixed=True)

    def altered(alter: Callable[[Pixels, Generator], Pixels], count: int, label: int) -> Copies:
        rows = rng.integers(len(data), size=count)
        batches = (
            np.stack([alter(image, rng) for image in data.pixels(some)])
            for some in np.array_split(rows, 1 + count // _BATCH)
        )
        return Copies(read(counted(batches, advance))[0], label, [data.units[i] for i in rows])

    affordable = _COPIES_TIMES_BYTES // job.encoder.graphs["float32"].ByteSize()
    count = min(max(affordable, _FEWEST_COPIES), _MOST_COPIES, 2 * len(data))
    real = data.store[:0] if job.outliers is None else job.outliers[:count]
    total = count // 2 + 3 * count // 4 + count + len(real)
    with job.progress.steps("Reading spoilt and foreign copies", total) as advance:
        soft = altered(lambda image, rng: soften(image, rng.random(), rng), count // 2, KNOWN)
        spoilt = altered(spoil, 3 * count // 4, SPOILT)
        foreign = [altered(make_foreign, count, FOREIGN)]
        if len(real):
            batches = np.array_split(real, 1 + len(real) // _BATCH)
            foreign.append(Copies(read(counted(batches, advance))[0], FOREIGN, None))
    # Twice, since nearly half the foreign copies are spoilt too, and would claim mild noise.
    return [soft, spoilt, spoilt, *foreign]

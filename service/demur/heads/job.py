"""What each head is fitted from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Self, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import FEATURES, LOGITS, Encoder
from demur.heads.builder import Builder
from demur.progress import SILENT, Progress, counted
from demur.schema.arrays import Pixels, Vectors
from demur.schema.errors import InferenceError

Read: TypeAlias = Callable[[Iterable[Pixels]], list[Vectors]]
# More images would not move a mean or a covariance, and memory stays bounded.
_MAX_IMAGES = 12_000


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy's threads spin while they wait, which beside other busy processes takes many times
    longer than the work."""
    with threadpool_limits(1, "blas"):
        yield


@dataclass(frozen=True)
class HeadJob:
    encoder: Encoder
    build: Builder
    """Holds the nodes of the heads so far. They may read the pixels and the encoder's outputs."""
    data: LabelledImages
    tune: LabelledImages
    outliers: Pixels | None
    seed: int
    progress: Progress

    @classmethod
    def begin(
        cls,
        encoder: Encoder,
        data: LabelledImages,
        tune: LabelledImages,
        *,
        outliers: Pixels | None = None,
        seed: int,
        progress: Progress = SILENT,
    ) -> Self:
        like, shape = encoder.graphs["float32"], data.store.shape[1:3]
        build = Builder.blank(like, shape=shape, scope="fitted")
        return cls(encoder, build, data, tune, outliers, seed, progress)

    @cached_property
    def sample(self) -> LabelledImages:
        return fitting_sample(self.data)

    @cached_property
    def known(self) -> dict[str, Vectors]:
        """The features and logits of `sample`, by name."""
        names = [n for n in self.encoder.outputs if n.startswith(FEATURES) or n == LOGITS]
        with self.progress.steps("Reading features for the heads", len(self.sample)) as advance:
            found = self.reader(names)(counted(self.sample.batches(), advance))
        return dict(zip(names, found, strict=True))

    def reader(self, tensors: Sequence[str], *, mixed: bool = False) -> Read:
        """Read tensors of the encoder or the heads. If `mixed`, int8 takes every other batch."""
        precisions = list(self.encoder.graphs)[: None if mixed else 1]
        sessions = [self.encoder.session(each, tensors, self.build.graph) for each in precisions]

        def read(batches: Iterable[Pixels]) -> list[Vectors]:
            runs = (session.run(batch) for session, batch in zip(cycle(sessions), batches))
            # Copied, because each array that ONNX Runtime returns pins a piece of its arena.
            parts = [[run[name].copy() for name in tensors] for run in runs]
            vectors = [np.concatenate(each) for each in zip(*parts, strict=True)]
            if not all(np.isfinite(each).all() for each in vectors):
                raise InferenceError("The model's features hold NaN or infinity. Check --std.")
            return vectors

        return read


def fitting_sample(data: LabelledImages, *, most: int = _MAX_IMAGES) -> LabelledImages:
    """All of `data`, or as many images as a head needs, with every class in proportion."""
    if len(data) <= most:
        return data
    by_class = data.labels.argsort(kind="stable")
    spread = by_class[np.arange(most) * len(data) // most]
    return data.subset(np.union1d(spread, np.unique(data.labels, return_index=True)[1]))

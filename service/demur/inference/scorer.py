"""Runs a graph and computes each method's scores. No threshold is involved."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.runtimes import Runtime
from demur.runtimes.base import run_checked
from demur.runtimes.batches import cuda_sizes
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import InferenceError
from demur.scores import score_methods
from demur.scores.method_scores import MethodScores

_CPU_BATCH = 64


@dataclass(frozen=True)
class Scorer:
    runtime: Runtime
    methods: Sequence[str]

    def batch_size(self, shape: Sequence[int]) -> int:
        """How many images of this height and width to score at once."""
        return cuda_sizes(shape)[-1] if self.runtime.device == "cuda" else _CPU_BATCH

    def score(self, pixels: Pixels) -> dict[str, MethodScores]:
        return self._score(run_checked(self.runtime, pixels))

    def score_all(self, batches: Iterable[Pixels]) -> dict[str, MethodScores]:
        """Score a whole data set, holding one batch of pixels at a time."""
        runs = (run_checked(self.runtime, batch) for batch in batches)
        # Copied, because each array that ONNX Runtime returns pins a piece of its arena.
        parts = [{name: a.copy() for name, a in run.items()} for run in runs]
        return self._score({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})

    @np.errstate(invalid="raise", divide="raise", over="raise")
    def _score(self, outputs: Outputs) -> dict[str, MethodScores]:
        try:
            return score_methods(outputs, self.methods)
        except FloatingPointError as error:
            raise InferenceError("A score is not a finite number for this image.") from error

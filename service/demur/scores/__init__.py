"""Named arrays to scores: one module a method, NumPy, float64, no I/O."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores import (
    appearance,
    baselines,
    cupid,
    dropout,
    gem,
    mahalanobis,
    marvel,
    quality,
    sync,
)
from demur.scores.method_scores import MethodScores

METHODS: dict[str, Callable[[Outputs], MethodScores]] = {
    "softmax": baselines.softmax_scores,
    "energy": baselines.energy_scores,
    "gamblers": baselines.gamblers_scores,
    "selectivenet": partial(sync.score, name="selectivenet"),
    "mc_dropout": partial(dropout.score, name="mc_dropout"),
    "ensemble": partial(dropout.score, name="ensemble"),
    "sync": sync.score,
    "dropout": dropout.score,
    "gem": gem.score,
    "marvel": marvel.score,
    "cupid": cupid.score,
    "mahalanobis": mahalanobis.score,
    "quality": quality.score,
    "appearance": appearance.score,
}


def score_methods(outputs: Outputs, methods: Iterable[str]) -> dict[str, MethodScores]:
    # With the classes outermost in memory, a sum over them is a few long loops, not many short.
    doubles = {name: array.astype(np.float64, "F") for name, array in outputs.items()}
    return {name: METHODS[name](doubles) for name in methods}

"""Named arrays to scores: one module a method, NumPy, float64, no I/O."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from demur.schema.arrays import Outputs
from demur.scores import baselines, cupid, dropout, gem, mahalanobis, marvel, quality, sync
from demur.scores.method_scores import Offer

METHODS: dict[str, Callable[[Outputs], Offer]] = {
    "softmax": baselines.softmax_offer,
    "energy": baselines.energy_offer,
    "gamblers": baselines.gamblers_offer,
    "selectivenet": partial(sync.offer, name="selectivenet"),
    "mc_dropout": partial(dropout.offer, name="mc_dropout"),
    "ensemble": partial(dropout.offer, name="ensemble"),
    "sync": sync.offer,
    "dropout": dropout.offer,
    "gem": gem.offer,
    "marvel": marvel.offer,
    "cupid": cupid.offer,
    "mahalanobis": mahalanobis.offer,
    "quality": quality.offer,
}


def collect_offers(outputs: Outputs, methods: Iterable[str]) -> dict[str, Offer]:
    # With the classes outermost in memory, a sum over them is a few long loops, not many short.
    doubles = {name: array.astype(np.float64, "F") for name, array in outputs.items()}
    return {name: METHODS[name](doubles) for name in methods}

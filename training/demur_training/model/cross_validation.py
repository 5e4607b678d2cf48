"""Compares the features of a frozen backbone, at several depths, by cross-validation.

A kernel ridge head stands in for the trained ones. It predicts each group of images from all the
others with one matrix inverse, so that every candidate is tried in a second or so.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.heads.ridge import floored
from demur.schema.arrays import Floats, Ints, Vectors
from demur.scores.numerics import Softmax

_RIDGE = 0.1
_SHARPNESSES = np.geomspace(1, 40, 20).tolist()
# In nats. A shallower network is kept only if a loss of this size is ruled out.
_MAX_LOSS = 0.02
# Two flawless heads can differ beyond chance, by less than this.
_NEGLIGIBLE = 0.001


@dataclass(frozen=True)
class CrossValidation:
    labels: Ints
    units: Sequence[str]

    def losses(self, layers: Sequence[Vectors]) -> Floats:
        """Each image's log loss, under a head on `layers` that has not met the image's unit."""
        targets = np.eye(self.labels.max() + 1)[self.labels]
        inverse = np.linalg.inv(_kernel(layers) + _RIDGE * np.eye(len(targets), dtype=np.float32))
        pulls, values = inverse @ (targets - targets.mean(axis=0)), targets.copy()
        for rows in self._groups:
            values[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], pulls[rows])
        right = (values * targets).sum(axis=1)
        found = (Softmax(each * values).log_sum_exp - each * right for each in _SHARPNESSES)
        best: Floats = min(found, key=np.mean)
        return best

    def shallowest(self, losses: Mapping[int, Floats]) -> int:
        """The least depth that is as good as every greater one."""
        return min(
            depth
            for depth, own in losses.items()
            if all(self._is_no_loss(own - losses[other]) for other in losses if other > depth)
        )

    def _is_no_loss(self, excess: Floats) -> bool:
        """It must be within chance, and chance must be small, or few images would excuse much.

        The second time, each class counts alike, so that the common ones hide no rare one's loss.
        """
        for weights in (np.ones(len(excess)), 1 / np.bincount(self.labels)[self.labels]):
            mean = np.average(excess, weights=weights)
            offsets = weights * (excess - mean) / weights.sum()
            chance = 2 * np.linalg.norm([offsets[rows].sum() for rows in self._groups])
            if mean > max(chance, _NEGLIGIBLE) or mean + chance > _MAX_LOSS:
                return False
        return True

    @cached_property
    def _groups(self) -> list[Ints]:
        _, members, sizes = np.unique(self.units, return_inverse=True, return_counts=True)
        return np.split(members.argsort(), sizes.cumsum()[:-1])


def _kernel(layers: Sequence[Vectors]) -> Vectors:
    """Gaussian, with each layer counting alike."""
    evened = []
    for layer in layers:
        scale = floored(layer.std(axis=0)) * (layer.shape[1] * len(layers)) ** 0.5
        evened.append((layer - layer.mean(axis=0)) / scale)
    products = (inputs := np.hstack(evened)) @ inputs.T
    lengths = products.diagonal()
    kernel: Vectors = np.exp((2 * products - lengths - lengths[:, None]) / 4)
    return kernel

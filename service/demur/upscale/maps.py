"""A super-resolution model's two maps, and the grey levels that they are stored as."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from demur.schema.arrays import Pixels
from demur.schema.manifest import MapScale

Map: TypeAlias = NDArray[np.float32]
"""(height, width). Not float64, as one may have 16 million pixels."""


class Enlargement(NamedTuple):
    image: Pixels
    aleatoric: Map
    """The predicted variance, in squared 8-bit levels."""
    epistemic: Map
    """The change that the plug-in's perturbation causes, in 8-bit levels."""


def mean_of(values: Map) -> float:
    return float(values.mean(dtype=np.float64))


def scale_around(typical: float) -> MapScale:
    """Four decades, so a grey level is a step of 3.7%, with most room above familiar images."""
    low = float(f"{max(typical / 30, 1e-9):.1g}")
    return MapScale(low=low, high=float(f"{low * 1e4:.1g}"))


def grey_levels(values: Map, scale: MapScale) -> Pixels:
    """
    >>> grey_levels(np.float32([0, 1, 10, 1000, 5000]), MapScale(low=1, high=1000)).tolist()
    [0, 0, 85, 255, 255]
    """
    levels = values.clip(scale.low, scale.high)
    levels /= scale.low
    np.log(levels, out=levels)
    levels *= 255 / np.log(scale.high / scale.low)
    grey: Pixels = np.rint(levels, out=levels).astype(np.uint8)
    return grey

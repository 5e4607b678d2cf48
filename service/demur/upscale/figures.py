"""How well a model restores images that were shrunk, and how well its maps find its errors."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from demur.schema.arrays import Pixels
from demur.upscale.maps import Map, mean_of
from demur.upscale.upscaler import Tiler

# A larger image is judged by its centre, so that a folder of photographs takes minutes.
JUDGED_SIDE = 1024
# What rounding to 8 bits leaves. Without this floor, a flat image would have an infinite PSNR.
_LEAST_SQUARED_ERROR = 1 / 12


class MapFigures(BaseModel):
    """How well a map follows the error. Null where either is flat in every image."""

    pearson: float | None = None
    sparsification_error: float | None = None


class Figures(BaseModel):
    """Of one image."""

    psnr: float = Field(description="In dB, over the RGB channels.")
    bicubic_psnr: float
    squared_error: float = Field(description="What `aleatoric_mean` predicts.")
    aleatoric_mean: float
    epistemic_mean: float
    maps: dict[str, MapFigures]


class Restoration(Figures):
    """The means over a set of images."""

    images: int
    flagged: int


class UpscalerFindings(BaseModel):
    model: str
    version: str
    data: Restoration
    ood: dict[str, Restoration]


def shrink(large: Pixels, scale: int) -> Pixels:
    """Shrink an image as training does. Both sides must be multiples of `scale`."""
    return _bicubic(large, len(large) // scale, large.shape[1] // scale)


def measure(tiler: Tiler, pixels: Pixels) -> Figures:
    """Shrink an image, restore it and measure the result. Each side must be at least the scale."""
    rows, columns = (_centre(side, tiler.scale) for side in pixels.shape[:2])
    truth = pixels[rows, columns]
    small = shrink(truth, tiler.scale)
    image, aleatoric, epistemic = tiler.enlarge(small)
    difference = np.subtract(image, truth, dtype=np.float32)
    bicubic_difference = np.subtract(_bicubic(small, *truth.shape[:2]), truth, dtype=np.float32)
    error = _channel_mean(np.abs(difference))
    edges = np.hypot(*np.gradient(_channel_mean(image.astype(np.float32))))
    maps = {"aleatoric": np.sqrt(aleatoric), "epistemic": epistemic, "edge strength": edges}
    squared_error = mean_of(difference**2)
    return Figures(
        psnr=psnr(squared_error),
        bicubic_psnr=psnr(mean_of(bicubic_difference**2)),
        squared_error=squared_error,
        aleatoric_mean=mean_of(aleatoric),
        epistemic_mean=mean_of(epistemic),
        maps={name: _agreement(values.ravel(), error.ravel()) for name, values in maps.items()},
    )


def summarise(measured: Sequence[Figures], *, ood_gate: float) -> Restoration:
    maps = {}
    for name in measured[0].maps:
        defined = [each.maps[name] for each in measured if each.maps[name].pearson is not None]
        maps[name] = MapFigures(**_means(defined)) if defined else MapFigures()
    flagged = sum(each.epistemic_mean > ood_gate for each in measured)
    return Restoration(**_means(measured), maps=maps, images=len(measured), flagged=flagged)


def _means(records: Sequence[BaseModel]) -> dict[str, float]:
    numbers = [name for name, value in records[0] if isinstance(value, float)]
    return {name: fmean(getattr(each, name) for each in records) for name in numbers}


def psnr(squared_error: float) -> float:
    """From an image's mean squared error in 8-bit levels.

    >>> psnr(65.025)
    30.0
    """
    return 10 * math.log10(255**2 / max(squared_error, _LEAST_SQUARED_ERROR))


def sparsification_error(*, score: Map, error: Map) -> float:
    """Drop pixels from the highest score down, and follow the mean error of those left.

    This is the area between that curve and the one that dropping by true error gives, as a
    share of the mean error. 0 is a perfect ranking.
    """
    excess = (error[score.argsort()] - np.sort(error)).cumsum(dtype=np.float64)
    return float(np.mean(excess / np.arange(1, len(error) + 1))) / mean_of(error)


def _agreement(score: Map, error: Map) -> MapFigures:
    if not (np.ptp(score) and np.ptp(error)):
        return MapFigures()
    return MapFigures(
        pearson=np.corrcoef(score, error)[0, 1],
        sparsification_error=sparsification_error(score=score, error=error),
    )


def _centre(side: int, scale: int) -> slice:
    kept = min(side, JUDGED_SIDE) // scale * scale
    start = (side - kept) // 2 // scale * scale
    return slice(start, start + kept)


def _channel_mean(values: Map) -> Map:
    # Far quicker than `mean` over an axis that is three long.
    return values @ np.full(3, 1 / 3, np.float32)


def _bicubic(pixels: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))

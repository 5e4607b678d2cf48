"""The two maps. Each slides a window over the image, and watches the model's own scores."""

from collections.abc import Callable, Iterator
from itertools import islice, product
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from demur.schema.arrays import Floats, Pixels
from demur.scores.combine import Scores

Score: TypeAlias = Callable[[Pixels], Scores]

CELLS = 24
"""The rows of a map, and its columns."""
_BATCH_PIXELS = 1 << 17
_BYTES_A_PIXEL = 80
_COARSE = 32
_SOFT_EDGE = 0.25
_BLUR = 0.1
_LEAST_PROBABILITY = 1e-30


class Windows(NamedTuple):
    """`across` by `across` of them, overlapping, each `width` of the image's sides."""

    across: int
    width: float
    glow: float
    """The standard deviation of a window's mark on the map, as a share of the sides."""

    def offsets(self, side: int) -> Floats:
        """(across, side): from each window's centre to each pixel's."""
        return _places(side) - np.linspace(self.width / 2, 1 - self.width / 2, self.across)[:, None]

    def masks(self, height: int, width: int) -> Iterator[tuple[Floats, Floats]]:
        """Each window's weights down and across. A hard edge would be a feature of its own."""

        def weights(side: int) -> Floats:
            offsets = self.offsets(side)
            offsets[0], offsets[-1] = offsets[0].clip(min=0), offsets[-1].clip(max=0)
            return np.clip((0.5 - abs(offsets) / self.width) / _SOFT_EDGE + 0.5, 0, 1)

        return product(weights(height), weights(width))

    def spread(self, values: Floats) -> Floats:
        """Add up a glow around each window's centre.

        A mean over the windows that reach a cell would put peaks on the image's very edge, where
        one window speaks alone.
        """
        glows = np.exp(-0.5 * (self.offsets(CELLS) / self.glow) ** 2)
        glows /= glows.sum(axis=0).max()
        cells: Floats = glows.T @ values.reshape(self.across, self.across) @ glows
        return cells


_KEPT = Windows(5, 0.3, 0.12)
_COVERED = Windows(6, 0.2, 0.11)


def evidence_map(score: Score, pixels: Pixels, label: int) -> Floats:
    """A class's log-odds with one window sharp and the rest blurred, above the weakest window's.

    Hiding one window instead changes little, when the same evidence is in several.
    """
    height, width = pixels.shape[:2]
    blurred = gaussian_filter(pixels.astype(np.float32), (_BLUR * height, _BLUR * width, 0))
    copies = (
        _blend(blurred, pixels, np.outer(*mask)).astype(np.uint8)
        for mask in _KEPT.masks(height, width)
    )
    found = np.concatenate([each.probabilities for each in _scored(score, copies, pixels)])
    own, rest = found[:, label], np.delete(found, label, axis=1).sum(axis=1)
    odds = np.log(own + _LEAST_PROBABILITY) - np.log(rest + _LEAST_PROBABILITY)
    return _KEPT.spread(odds - odds.min())


def unfamiliar_map(score: Score, pixels: Pixels, ood: float) -> Floats:
    """How far the OOD score falls from `ood` when each window is painted over.

    The paint runs in from the surroundings, and the windows are small, since a large or a flat
    patch looks more foreign than what it hides.
    """
    height, width = pixels.shape[:2]
    coarse = np.asarray(Image.fromarray(pixels).resize((_COARSE, _COARSE), Image.Resampling.BOX))
    colours = np.concatenate([coarse.transpose(2, 0, 1), np.ones((1, _COARSE, _COARSE))])
    holes = _COVERED.masks(_COARSE, _COARSE)
    down, across = (
        (1 + (30 * (_places(side)[:, None] - _places(_COARSE))) ** 2) ** -1.5
        for side in (height, width)
    )

    def copies() -> Iterator[Pixels]:
        for (rows, columns), hole in zip(_COVERED.masks(height, width), holes, strict=True):
            y, x = _reach(rows), _reach(columns)
            sums = down[y] @ (colours * (1 - np.outer(*hole)) ** 4) @ across[x].T
            paint, copy = (sums[:3] / sums[3]).transpose(1, 2, 0), pixels.copy()
            copy[y, x] = _blend(pixels[y, x], paint, np.outer(rows[y], columns[x]))
            yield copy

    left = np.concatenate(
        [np.asarray(each.evidence.ood) for each in _scored(score, copies(), pixels)]
    )
    return _COVERED.spread((ood - left).clip(min=0))


def working_bytes(shape: tuple[int, int]) -> int:
    """An upper estimate of the memory that the maps take, for an input of this shape."""
    return _BYTES_A_PIXEL * shape[0] * shape[1] + 8 * _BATCH_PIXELS


def _scored(score: Score, copies: Iterator[Pixels], pixels: Pixels) -> Iterator[Scores]:
    size = max(1, _BATCH_PIXELS // (pixels.shape[0] * pixels.shape[1]))
    while batch := list(islice(copies, min(size, 32))):
        yield score(np.array(batch))


def _blend(under: Pixels | Floats, over: Pixels | Floats, weights: Floats) -> Floats:
    """Half a level is added, because storing it in pixels rounds down."""
    return under + weights[..., None] * np.subtract(over, under, dtype=float) + 0.5


def _reach(weights: Floats) -> slice:
    inside = np.flatnonzero(weights)
    return slice(inside[0], inside[-1] + 1)


def _places(side: int) -> Floats:
    return (np.arange(side) + 0.5) / side

"""Samples of more than 8 bits to 8 bits."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from demur.images.misleading import refuse_for_a_model
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import ImageError

Window: TypeAlias = tuple[float, float]

SIXTEEN_BITS: Window = (0, 65535)
# Twelve bits in a 16-bit file stay below this level. A few hot pixels must not hide that.
_DARK_LEVEL = 16
NEARLY_ALL = 0.999
_SAMPLE = 1 << 14
_CHUNK = 1 << 15
_FIX = "Scale the image to 8 bits, or train the model with a window that fits it (--window)."


def to_8_bits(values: NDArray[Any], *, window: Window | None, full_range: Window | None) -> Pixels:
    """Apply the model's `window`, or else the file's `full_range`. Refuse to wipe the picture."""
    if values.shape[2:] in ((2,), (4,)):
        colours = to_8_bits(values[..., :-1], window=window, full_range=full_range)
        return np.dstack([colours, stretch(values[..., -1], SIXTEEN_BITS)])  # No window on alpha.
    bounds = window or full_range
    if bounds is None:
        raise ImageError(
            "The image holds signed, 32-bit or floating-point values, which have no natural "
            f"black and white, and the model has no window. {_FIX}"
        )
    pixels = stretch(values, bounds)
    rule = f"the model's window, {window[0]:g} to {window[1]:g}" if window else "its full range"
    if np.count_nonzero(pixels < _DARK_LEVEL) > NEARLY_ALL * pixels.size and values.any():
        return _wiped(
            values,
            f"This high-bit-depth image comes out nearly black under {rule}, as happens with "
            "12-bit data in a 16-bit file.",
        )
    if np.count_nonzero(values > bounds[1]) > 0.9 * values.size:
        return _wiped(values, f"This high-bit-depth image comes out nearly white under {rule}.")
    return pixels if window else unless_flattened(pixels, values, rule)


def unless_flattened(pixels: Pixels, values: NDArray[Any], rule: str) -> Pixels:
    """Refuse `pixels` that squeeze many `values` into a few levels, as a thermal camera's are."""
    places = _typical_places(values)
    held, shown = values.flat[places], pixels.flat[places]
    if np.count_nonzero(np.diff(held)) > 4 * _DARK_LEVEL and np.ptp(shown) < _DARK_LEVEL:
        return _wiped(
            values, f"The image comes out nearly flat under {rule}, which loses its detail."
        )
    return pixels


def _typical_places(values: NDArray[Any]) -> Ints:
    """The flat places of a sample, lowest value first, without the rarest at either end."""
    step = values.size // _SAMPLE | 1
    held = values.flat[::step]
    inner = np.flatnonzero((held > held.min()) & (held < held.max()))  # Those mark borders or gaps.
    order = inner[np.argsort(held[inner])]
    return step * order[len(order) // 2000 : len(order) - len(order) // 2000]


def _wiped(values: NDArray[Any], fault: str) -> Pixels:
    """Refuse the picture, or show it to a person over its own range."""
    refuse_for_a_model(f"{fault} {_FIX}")
    typical = values.flat[_typical_places(values)]
    held = typical if typical.size and typical[0] < typical[-1] else values
    low, high = float(held.min()), float(held.max())
    return stretch(values, (low, high if low < high else math.nextafter(low, math.inf)))


def stretch(values: NDArray[Any], bounds: Window) -> Pixels:
    """Cut `bounds` into 256 equal levels. This undoes both `v * 257` and `v << 8`.

    >>> stretch(np.array([0, 200 * 257, 200 << 8, 65535]), (0, 65535)).tolist()
    [0, 200, 200, 255]
    """
    low, high = bounds
    if not low < high:
        raise ImageError("The window is empty: its low end must be below its high end.")
    pixels = np.empty(values.shape, np.uint8)
    step = max(1, _CHUNK * len(values) // values.size)
    for start in range(0, len(values), step):  # In chunks, to keep float64 copies small.
        chunk = values[start : start + step]
        if not np.isfinite(chunk).all():
            raise ImageError("The image holds NaN or infinite values. Replace them first.")
        levels = (np.clip(chunk.astype(np.float64), low, high) - low) * 256 / (high - low)
        pixels[start : start + step] = np.minimum(levels, 255)
    return pixels

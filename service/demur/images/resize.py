"""The resize rule. Trained models depend on its exact output, so it must never change.

Each axis is area-averaged by the largest whole factor that leaves at least the target size,
as a JPEG decoder does when it reads at reduced size. Bicubic interpolation does the rest.

A wrapped model's `scaling` replaces that rule with the one that its own tool follows.
"""

import math
from typing import TypeAlias

import numpy as np
from PIL import Image

from demur.schema.arrays import Pixels
from demur.schema.manifest import Fit, Preprocessing, Scaling

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""

# From this factor up, NumPy averages the rows in less time than Pillow needs to copy them.
_ROW_FACTOR = 4
_MOST_INPUTS = 4


def covered_box(width: int, height: int, preprocessing: Preprocessing) -> Box:
    """The part of an upright picture that the model's input shows, as shares of its sides.

    >>> covered_box(400, 200, Preprocessing(size=56, fit="crop"))
    (0.25, 0.0, 0.75, 1.0)
    """
    if preprocessing.size is None:
        return 0.0, 0.0, 1.0, 1.0
    if scaling := preprocessing.scaling:
        width, height = _scaled_size(width, height, preprocessing.fit, scaling)
        rows, columns = preprocessing.shape
        whole = math.floor if scaling.rounds_down else round
        left, top = whole((width - columns) / 2), whole((height - rows) / 2)
        right, bottom = left + columns, top + rows
    else:
        left, top, right, bottom = _kept_box(width, height, preprocessing)
    return left / width, top / height, right / width, bottom / height


def fit_array(pixels: Pixels, preprocessing: Preprocessing) -> Image.Image:
    """Fit upright grey or three-channel pixels, laid out in memory in any way."""
    if preprocessing.size is None:
        return Image.fromarray(pixels)
    shape = preprocessing.shape
    if preprocessing.scaling:
        return _as_its_tool(Image.fromarray(pixels), preprocessing, preprocessing.scaling)
    left, top, right, bottom = _kept_box(pixels.shape[1], pixels.shape[0], preprocessing)
    pixels = pixels[top:bottom, left:right]
    width, height = right - left, bottom - top
    factor = height // shape[0]
    if factor < _ROW_FACTOR:
        return _resize(Image.fromarray(pixels), (0, 0, width, height), shape)
    rows = _average_rows(pixels, factor)
    return _resize(Image.fromarray(rows), (0, 0, width, height / factor), shape)


def fit_image(image: Image.Image, preprocessing: Preprocessing) -> Pixels:
    """Fit an upright RGB or grey image, exactly as its array would be."""
    is_whole = preprocessing.fit == "resize" and not preprocessing.scaling
    if is_whole and image.height < _ROW_FACTOR * (preprocessing.size or 0):  # Saves two copies.
        return to_pixels(_resize(image, (0, 0, *image.size), preprocessing.shape))
    return to_pixels(fit_array(np.asarray(image), preprocessing))


def fit_reduced(
    image: Image.Image, full_size: tuple[int, int], scale: int, preprocessing: Preprocessing
) -> Image.Image:
    """Fit an image that was decoded at 1/`scale` of `full_size`, rounded up."""
    left, top, right, bottom = _kept_box(*full_size, preprocessing)
    box = left / scale, top / scale, right / scale, bottom / scale
    return _resize(image, box, preprocessing.shape)


def to_pixels(image: Image.Image) -> Pixels:
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.ndarray((image.height, image.width, 3), np.uint8, image.tobytes())


def _kept_box(width: int, height: int, preprocessing: Preprocessing) -> tuple[int, int, int, int]:
    if preprocessing.fit == "resize":
        return 0, 0, width, height
    rows, columns = preprocessing.shape
    across = min(width, -(-height * columns // rows))
    down = min(height, -(-width * rows // columns))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def _as_its_tool(image: Image.Image, preprocessing: Preprocessing, scaling: Scaling) -> Image.Image:
    resample = Image.Resampling[scaling.interpolation.upper()]
    (width, height), (rows, columns) = image.size, preprocessing.shape
    left, top, right, bottom = covered_box(width, height, preprocessing)
    across, down = _scaled_size(width, height, preprocessing.fit, scaling)
    if across * down > _MOST_INPUTS * rows * columns:
        # A thin strip could fill the memory. Scaling only its kept part rounds a little otherwise.
        box = left * width, top * height, right * width, bottom * height
        return image.resize((columns, rows), resample, box)
    x, y = round(left * across), round(top * down)
    return image.resize((across, down), resample).crop((x, y, x + columns, y + rows))


def _scaled_size(width: int, height: int, fit: Fit, scaling: Scaling) -> tuple[int, int]:
    if fit == "resize":
        return scaling.width, scaling.height
    if scaling.width == scaling.height:  # The shorter side is given, and the longer rounds down.
        short = min(width, height)
        return scaling.width * width // short, scaling.height * height // short
    ratio = min(width / scaling.width, height / scaling.height)
    return round(width / ratio), round(height / ratio)


def _resize(image: Image.Image, box: Box, shape: tuple[int, int]) -> Image.Image:
    (left, top, right, bottom), (rows, columns) = box, shape
    across, down = max(1, int(right - left) // columns), max(1, int(bottom - top) // rows)
    if across > 1 or down > 1:
        image = image.reduce((across, down))
        box = left / across, top / down, right / across, bottom / down
    return image.resize((columns, rows), Image.Resampling.BICUBIC, box)


def _average_rows(pixels: Pixels, factor: int) -> Pixels:
    """Average every `factor` rows into one, and any that are left over into a last one."""
    if pixels.ndim == 3 and pixels.strides[1:] != (3, 1):
        # NumPy is slow when its innermost loop is three channels long.
        if pixels.strides[1:] == (3, -1):
            return _average_rows(pixels[..., ::-1], factor)[..., ::-1]
        return np.dstack([_average_rows(pixels[..., channel], factor) for channel in range(3)])
    whole, left_over = divmod(len(pixels), factor)
    blocks = pixels[: whole * factor].reshape(whole, factor, *pixels.shape[1:])
    sums = blocks.sum(axis=1, dtype=np.uint16 if factor <= 256 else np.uint32)
    sums += factor // 2
    sums //= factor
    rows: Pixels = sums.astype(np.uint8)
    if left_over:
        return np.concatenate([rows, _average_rows(pixels[-left_over:], left_over)])
    return rows

"""Reads files with more than 8 bits a sample, of which Pillow would clip or drop some."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from demur.images.depth import SIXTEEN_BITS, Window, stretch, to_8_bits
from demur.schema.arrays import Pixels
from demur.schema.errors import UnsupportedImageError

_WHITE_IS_ZERO, _PLANAR = 0, 2
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def narrow_file(
    image: ImageFile.ImageFile,
    *,
    window: Window | None,
    data: bytes,
    reopen: Callable[[], ImageFile.ImageFile],
) -> Pixels | None:
    """Return the 8-bit pixels of a file that is not loaded yet, or None if it has no more bits."""
    if image.format == "PPM" and image.mode not in ("1", "F"):
        return _narrow_ppm(image, data, window)
    if len(image.getbands()) == 1:
        # libtiff hands over native byte order, but Pillow would swap these kinds once more.
        image.tile = [_in_native_order(tile) for tile in image.tile]
        return narrow_grey(image, window=window)
    is_deep_png = image.format == "PNG" and ";16" in _layout(image.tile[0].args)
    if is_deep_png or _tiff_bits(image) > 8:
        return _narrow(image, _colour_samples(image, reopen()), window, SIXTEEN_BITS)
    return None


def narrow_grey(image: Image.Image, *, window: Window | None) -> Pixels | None:
    """Return the 8-bit pixels of a deep grey image, or None for an image of any other mode."""
    if not image.mode.startswith(("I", "F")):
        return None
    is_unsigned = ";16" in image.mode or (image.format, image.mode) == ("PPM", "I")
    full_range = (0, 2 ** (_tiff_bits(image) or 16) - 1) if is_unsigned else None
    pixels = _narrow(image, np.asarray(image), window, full_range)
    if _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return 255 - pixels
    return pixels


def _narrow(
    image: Image.Image, values: NDArray[Any], window: Window | None, full_range: Window | None
) -> Pixels:
    if (key := image.info.get("transparency")) is not None:
        shown = (np.atleast_3d(values) != key).any(axis=2)
        values = np.dstack([values, shown * np.uint16(65535)])
    return to_8_bits(values, window=window, full_range=full_range)


def _colour_samples(image: ImageFile.ImageFile, twin: ImageFile.ImageFile) -> NDArray[np.uint16]:
    """Read 16-bit colour in two passes: Pillow keeps one byte a sample, chosen by byte order."""
    layout = _layout(image.tile[0].args)
    if layout == "LA;16B":
        twin.tile = [tile._replace(args="RGBA") for tile in twin.tile]  # All four bytes as stored.
        return np.asarray(twin).view(">u2")
    bands, _, order = layout.partition(";16")
    is_planar = _tiff_tag(image, ExifTags.Base.PlanarConfiguration) == _PLANAR
    if is_planar or bands not in ("RGB", "RGBA", "RGBX"):
        raise UnsupportedImageError(
            "16-bit colour TIFF is read only as interleaved RGB or RGBA, and this one is planar, "
            "CMYK or premultiplied. Save it as RGB, or as PNG."
        )
    swapped = f"{bands};16{_OTHER_BYTE_ORDER[order]}"
    twin.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in twin.tile
    ]
    values = np.array(image, np.uint16)
    values <<= 8
    values |= np.asarray(twin)
    return values


def _narrow_ppm(image: ImageFile.ImageFile, data: bytes, window: Window | None) -> Pixels | None:
    """Read the stored values, which Pillow would rescale one sample at a time, in Python."""
    codec, _, offset, args = image.tile[0]
    if codec == "raw":
        return narrow_grey(image, window=window)
    assert isinstance(args, tuple)
    white = args[-1]
    shape = (image.height, image.width, *((3,) if image.mode == "RGB" else ()))
    if codec == "ppm_plain":
        if white > 255:
            raise UnsupportedImageError("The PPM is 16-bit text. Save it as binary PPM, or PNG.")
        return None
    if white > 255:
        values = np.ndarray(shape, ">u2", data, offset)
        return to_8_bits(values, window=window, full_range=(0, white))
    return stretch(np.ndarray(shape, np.uint8, data, offset), (0, white))


def _in_native_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    if tile.codec_name != "libtiff" or not isinstance(tile.args, tuple):
        return tile
    layout = re.sub(r"(16|32)B([SF])", r"\1N\2", tile.args[0])
    return tile._replace(args=(layout, *tile.args[1:]))


def _layout(decoder_args: tuple[Any, ...] | str | None) -> str:
    return str(decoder_args[0] if isinstance(decoder_args, tuple) else decoder_args)


def _tiff_bits(image: Image.Image) -> int:
    return int(max(_tiff_tag(image, ExifTags.Base.BitsPerSample) or [0]))


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    return getattr(image, "tag_v2", {}).get(tag)

"""PNG and PPM files with more than 8 bits a sample, of which Pillow would clip or drop some."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from demur.images.depth import SIXTEEN_BITS, Window, stretch, to_8_bits
from demur.schema.arrays import Pixels
from demur.schema.errors import UnsupportedImageError

_WHITE_IS_ZERO = 0


def is_deep(image: Image.Image, data: bytes) -> bool:
    return image.format == "PPM" or (image.format == "PNG" and data[24] == 16)


def narrow_file(image: ImageFile.ImageFile, data: bytes, *, window: Window | None) -> Pixels | None:
    """Return the 8-bit pixels of a file that is not loaded yet, or None if it has no more bits."""
    if image.format == "PPM" and image.mode not in ("1", "F"):
        return _narrow_ppm(image, data, window)
    if len(image.getbands()) == 1 or not is_deep(image, data):
        return narrow_grey(image, window=window)
    if image.tell():
        raise UnsupportedImageError("The PNG is a 16-bit animation. Save that frame on its own.")
    from imagecodecs import png_decode

    return to_8_bits(png_decode(data), window=window, full_range=SIXTEEN_BITS)


def narrow_grey(image: Image.Image, *, window: Window | None) -> Pixels | None:
    """Return the 8-bit pixels of a deep grey image, or None for an image of any other mode."""
    if not image.mode.startswith(("I", "F")):
        return None
    tiff_tags = getattr(image, "tag_v2", {})  # Of a TIFF that the caller has loaded.
    bits = max(tiff_tags.get(ExifTags.Base.BitsPerSample) or [16])
    is_unsigned = ";16" in image.mode or (image.format, image.mode) == ("PPM", "I")
    values: NDArray[Any] = np.asarray(image)
    if (key := image.info.get("transparency")) is not None:
        values = np.dstack([values, (values != key) * np.uint16(65535)])
    pixels = to_8_bits(values, window=window, full_range=(0, 2**bits - 1) if is_unsigned else None)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return 255 - pixels
    return pixels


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

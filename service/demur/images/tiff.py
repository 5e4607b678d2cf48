"""TIFF. Pillow draws the ordinary 8-bit pages, and tifffile reads the samples of the others."""

import io
import math
import struct
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import COMPRESSION_INFO, TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from demur.images.codestreams import open_codestream
from demur.images.colour import to_srgb
from demur.images.depth import Window, stretch, to_8_bits
from demur.images.opened import OpenedImage, count_pixels
from demur.images.orientation import upright
from demur.images.resize import fit_image
from demur.images.tiff_pages import Picture, find_picture
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageTooLargeError, UnsupportedImageError
from demur.schema.manifest import Preprocessing

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_BANDS = {PHOTOMETRIC.SEPARATED: 4} | dict.fromkeys((*_GREY, PHOTOMETRIC.PALETTE), 1)
_CAMERA_RAW = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# tifffile knows more, but would let those decode to any size.
_STREAMS = (COMPRESSION.JPEG, COMPRESSION.JPEG2000, COMPRESSION.APERIO_JP2000_RGB)
_BOUNDED = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD"}
_MAX_SEGMENTS = 1 << 18
_FIX = "Save it as grey or RGB, with LZW or no compression."


def open_tiff(data: bytes, *, frame: int | None, max_pixels: int) -> OpenedImage:
    picture = find_picture(data, frame)
    first = picture.pages[0]
    count = count_pixels(first.imagewidth, first.imagelength, max_pixels=max_pixels)
    _check_bands(first)
    for page in picture.pages:
        _check_segments(page, len(data), max_pixels)
        if (page.shape, page.dtype) != (first.shape, first.dtype):
            raise ValueError("its channels differ in size or depth")
    # A tile may be far larger than the picture, and is decoded whole.
    samples = len(picture.pages) * first.nbytes
    segment = math.prod(first.chunks) * (first.dtype.itemsize if first.dtype else 1)
    if _suits_pillow(picture):
        read, peak = partial(_draw, data, first), count * 20 + 2 * segment
    else:
        read, peak = partial(_read, data, picture), count * 16 + 2 * samples + 5 * segment
    return OpenedImage(count, read, peak + 2 * len(data))


def _check_bands(page: TiffPage) -> None:
    if page.photometric in _CAMERA_RAW:
        raise UnsupportedImageError("The file is a camera's raw data. Export it as JPEG or TIFF.")
    if page.imagedepth > 1:
        raise UnsupportedImageError("The TIFF is a volume. Save one slice as an image of its own.")
    if _extra_bands(page) > 1:
        raise _too_many_bands(page)


def _extra_bands(page: TiffPage) -> int:
    return page.samplesperpixel - _BANDS.get(page.photometric, 3)  # type: ignore[call-overload, no-any-return]


def _too_many_bands(page: TiffPage) -> UnsupportedImageError:
    return UnsupportedImageError(
        f"The TIFF has {page.samplesperpixel} bands, and does not mark them all as colour or "
        "transparency. Save the ones that matter as a grey or an RGB image."
    )


def _check_segments(page: TiffPage, file_size: int, max_pixels: int) -> None:
    """Refuse missing strips or tiles, which tifffile would paint black."""
    if page.is_tiled:
        count_pixels(page.tilewidth, page.tilelength * page.tiledepth, max_pixels=max_pixels)
    starts, lengths = page.dataoffsets, page.databytecounts
    if len(starts) > _MAX_SEGMENTS:
        raise ImageTooLargeError(f"The TIFF has over {_MAX_SEGMENTS:,} tiles. Use larger ones.")
    if page.compression == COMPRESSION.OJPEG:
        return  # Its strips are often wrong, and Pillow does without them.
    if len(starts) < math.prod(page.chunked) or not all(
        0 < start < start + length <= file_size
        for start, length in zip(starts, lengths, strict=True)
    ):
        raise EOFError("some of its strips or tiles are missing")
    if sum(lengths) > file_size + 2 * page.nbytes:
        raise ValueError("its strips or tiles overlap")


def _suits_pillow(picture: Picture) -> bool:
    page, file = picture.pages[0], picture.pages[0].parent
    has_planar_alpha = page.planarconfig == 2 and _extra_bands(page) > 0
    return (
        len(picture.pages) == 1
        and page.dtype in (np.uint8, np.bool_)
        and page.compression in COMPRESSION_INFO
        and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
        and not has_planar_alpha
        and not (file.is_bigtiff and file.byteorder == ">")
    )


def _draw(data: bytes, page: TiffPage, preprocessing: Preprocessing) -> Pixels:
    form = page.parent.tiff
    if page is not page.parent.pages.first:  # Point the header at it: Pillow sees no sub-images.
        at, link = form.offsetsize, struct.pack(form.offsetformat, page.offset)
        data = b"".join([data[:at], link, memoryview(data)[2 * at :]])
    image = TiffImageFile(io.BytesIO(data))
    if sorted(image.size) != sorted((page.imagewidth, page.imagelength)):
        raise ValueError("it states two sizes")
    image.load()  # This turns it upright.
    return fit_image(to_srgb(image, image.info.get("icc_profile")), preprocessing)


def _read(data: bytes, picture: Picture, preprocessing: Preprocessing) -> Pixels:
    page = picture.pages[0]
    bands = [_samples(data, each) for each in picture.pages]
    values = np.dstack(bands) if len(bands) > 1 else bands[0]
    del bands
    if EXTRASAMPLE.UNSPECIFIED in page.extrasamples:
        if np.ptp(values[..., -1]):  # Or else it is padding.
            raise _too_many_bands(page)
        values = values[..., :-1]
    pixels = _narrow(values, page.bitspersample, picture.bits, preprocessing.window)
    del values
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., : len(picture.pages)] ^= 255
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        premultiplied = image.mode.replace("A", "a")
        image = Image.frombytes(premultiplied, image.size, pixels.tobytes()).convert(image.mode)
    image = upright(to_srgb(image, page.iccprofile), page.tags.valueof("Orientation", 1))
    return fit_image(image, preprocessing)


def _samples(data: bytes, page: TiffPage) -> NDArray[Any]:
    """Return (height, width, bands)."""
    is_jpeg_colour = (page.photometric, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
    is_rgb = page.photometric == PHOTOMETRIC.RGB or (is_jpeg_colour and page.planarconfig == 1)
    if not (is_rgb or page.photometric in _GREY) or _extra_bands(page) < 0:
        raise UnsupportedImageError(f"The TIFF's colour model is not read at its depth. {_FIX}")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise UnsupportedImageError(f"The TIFF's samples are not real numbers. {_FIX}")
    if page.compression in _STREAMS:
        for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
            stream = open_codestream(data[start : start + length])
            if math.prod(stream.shape) > math.prod(page.chunks):
                raise ValueError("a tile is larger than stated")
    elif getattr(page.compression, "name", None) not in _BOUNDED:
        raise UnsupportedImageError(f"The TIFF's compression is not supported. {_FIX}")
    values = page.asarray(squeeze=False, maxworkers=1, buffersize=1 << 20)[:, 0]
    return values[0] if len(values) == 1 else np.moveaxis(values[..., 0], 0, -1)


def _narrow(values: NDArray[Any], bits: int, stated: int | None, window: Window | None) -> Pixels:
    is_unsigned = values.dtype.kind in "bu"
    if is_unsigned and bits <= 8:
        return stretch(values, (0, 2**bits - 1))
    colours = values[..., :-1] if values.shape[2] in (2, 4) else values
    # Some cameras fill the high bits instead, and then the stated depth is not the range.
    if is_unsigned and stated and 0 < stated < bits and int(colours.max()) < 2**stated:
        bits = stated
    full_range = (0, 2**bits - 1) if is_unsigned and bits <= 16 else None
    pixels = to_8_bits(colours, window=window, full_range=full_range)
    if colours is values:
        return pixels
    alpha = values[..., -1]
    opaque = 1 if values.dtype.kind == "f" else 2**bits - 1
    if alpha.max() > opaque and is_unsigned:
        opaque = np.iinfo(values.dtype).max
    return np.dstack([pixels, stretch(alpha, (0, opaque))])

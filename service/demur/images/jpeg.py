"""JPEG, decoded at 1/2, 1/4 or 1/8 of its size where that still covers the model's input."""

import io
import math
from functools import partial
from typing import NamedTuple

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from demur.images.codestreams import MAX_SCANS, jpeg_header
from demur.images.colour import to_srgb
from demur.images.colour_spaces import exif_profile
from demur.images.opened import OpenedImage, choose_frame, count_pixels
from demur.images.orientation import ON_ITS_SIDE, orientation_of, upright
from demur.images.resize import fit_image, fit_reduced, to_pixels
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageTooLargeError
from demur.schema.manifest import Preprocessing

_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA
# Huffman and quantisation tables, restart interval, JFIF and comments.
_PLAIN_SEGMENTS = frozenset((0xC4, 0xDB, 0xDD, 0xE0, 0xFE))
_END_OF_IMAGE = b"\xff\xd9"
# What libjpeg paints where the data has run out, in RGB, grey, CMYK and YCCK.
_FILLER = ((128, 128, 128), 128, (127, 127, 127, 127), (128, 128, 128, 127))

# With this many pixels left for each scaled one, a tool's filter gives nearly what it would have.
_SPARE = 3


class _Header(NamedTuple):
    size: tuple[int, int]
    scan_start: int
    mode: str = "RGB"
    profile: bytes | None = None
    orientation: int = 1
    is_progressive: bool = False
    is_lossless: bool = False


def open_jpeg(data: bytes, *, frame: int | None, max_pixels: int) -> OpenedImage:
    """Open a JPEG. Of a phone's MPO only the first picture is read; the rest are previews."""
    choose_frame(frame, has_several=False)
    header = _plain_header(data) or _any_header(data)
    count = count_pixels(*header.size, max_pixels=max_pixels)
    # An unfinished download is often padded with zeros, and libjpeg would decode those.
    if data.rfind(_END_OF_IMAGE, header.scan_start) < 0:
        raise EOFError("it has no end marker")
    return OpenedImage(count, partial(_read, data, header), partial(_peak, data, header))


def _plain_header(data: bytes) -> _Header | None:
    """Parse a baseline colour JPEG that has no metadata. Return None for any other.

    This is the common upload, and Pillow's parser would add a tenth to its cost.
    """
    size = None
    at, last = 2, len(data) - 10
    while at < last and data[at] == 0xFF:
        marker = data[at + 1]
        if marker not in _PLAIN_SEGMENTS:
            if marker == _START_OF_SCAN and size:
                return _Header(size, at)
            if marker != _BASELINE_FRAME or size or data[at + 4] != 8 or data[at + 9] != 3:
                return None
            size = data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def _any_header(data: bytes) -> _Header:
    stream = io.BytesIO(data)
    image = JpegImageFile(stream)
    if image.info.get("progressive") and data.count(b"\xff\xda") > MAX_SCANS:
        raise ImageTooLargeError(f"The JPEG has over {MAX_SCANS} scans. Save it again.")
    start, is_lossless = stream.tell(), False
    if data.find(b"\xff\xc3", 0, start) >= 0 or data.find(b"\xff\xcb", 0, start) >= 0:
        is_lossless = jpeg_header(data).kind == "lossless jpeg"  # Or it was part of the metadata.
    orientation = orientation_of(image)
    profile = image.info.get("icc_profile") or exif_profile(image)
    is_progressive = "progressive" in image.info
    return _Header(image.size, start, image.mode, profile, orientation, is_progressive, is_lossless)


def _scale(header: _Header, preprocessing: Preprocessing) -> int:
    # libjpeg would write a lossless one's full rows regardless.
    if not preprocessing.size or header.is_lossless:
        return 1
    if scaling := preprocessing.scaling:
        room = min(header.size) // (_SPARE * max(scaling.height, scaling.width))
        # Only a divisor of both sides keeps the picture's shape, and so the place of the cut.
        room = 1 if scaling.interpolation == "nearest" else min(room, math.gcd(8, *header.size))
    else:
        rows, columns = preprocessing.shape[:: -1 if header.orientation in ON_ITS_SIDE else 1]
        room = min(header.size[0] // columns, header.size[1] // rows)
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def _peak(data: bytes, header: _Header, preprocessing: Preprocessing) -> int:
    count, bands = header.size[0] * header.size[1], len(header.mode)
    in_first_scan = data[data.rfind(b"\xff\xda", 0, header.scan_start + 2) + 4]
    # With several scans, libjpeg holds every coefficient of the full-size picture.
    held = 2 * bands * count if header.is_progressive or in_first_scan < bands else 0
    return held + 22 * count // _scale(header, preprocessing) ** 2 + 2 * len(data)


def _read(data: bytes, header: _Header, preprocessing: Preprocessing) -> Pixels:
    (width, height), _, mode, profile, orientation, _, _ = header
    stored = preprocessing.turned() if orientation in ON_ITS_SIDE else preprocessing
    rows, columns = stored.shape if stored.size else (height, width)
    scale = _scale(header, preprocessing)
    image = _decode(data, header, scale)
    if image.getpixel((-1, -1)) in _FILLER:
        # A whole picture ignores extra data before its end marker. A partial one reads on.
        end = data.index(_END_OF_IMAGE, header.scan_start)
        longer = data[:end] + bytes(range(255)) + _END_OF_IMAGE
        if _decode(longer, header, scale).tobytes() != image.tobytes():
            raise EOFError("its data ends before its picture does")
    if profile or mode == "CMYK":
        image = to_srgb(image, profile)
    if (width, height) == (columns * scale, rows * scale) and not preprocessing.scaling:
        return to_pixels(upright(image, orientation))
    if scale == 1 or preprocessing.scaling:
        return fit_image(upright(image, orientation), preprocessing)
    return to_pixels(upright(fit_reduced(image, header.size, scale, stored), orientation))


def _decode(data: bytes, header: _Header, scale: int) -> Image.Image:
    """Decode at reduced size, and refuse a cut file even if LOAD_TRUNCATED_IMAGES is set."""
    width, height = header.size
    reduced_size = -(-width // scale), -(-height // scale)
    stored_mode = "CMYK;I" if header.mode == "CMYK" else header.mode
    return Image.frombytes(header.mode, reduced_size, data, "jpeg", stored_mode, "", scale, 0)

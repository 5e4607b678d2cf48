"""A stored file's picture alone: for a reviewer to see, and for an export to keep."""

import io
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from demur.images import OpenedImage, open_image
from demur.images.formats import format_of
from demur.images.misleading import for_a_person
from demur.images.orientation import ON_ITS_SIDE, orientation_of
from demur.review.lookups import StoredImage
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing

LONGEST_SIDE_SHOWN = 4096
_PNG_CHUNKS = frozenset(b"IHDR PLTE tRNS cHRM gAMA iCCP sBIT sRGB cICP IDAT IEND".split())
# Within a scan, 0xFF is followed only by a zero or a restart's number.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_JPEG_COLOUR = re.compile(rb"\xe0\0\x10JFIF\0|\xe2..ICC_PROFILE\0|\xee\0\x0eAdobe", re.DOTALL)


class Preview(NamedTuple):
    png: bytes
    whole_size: tuple[int, int]
    """The width and height before any shrinking."""
    is_enhanced: bool
    """A model is now refused the picture, so it is shown in whatever way makes it visible."""


class BareFile(NamedTuple):
    data: bytes
    is_enhanced: bool
    """As in a Preview."""


def preview(
    image: StoredImage, *, max_pixels: int, hold: Callable[[int], AbstractContextManager[object]]
) -> Preview:
    """Upright and in sRGB, as the model's decoder reads it. `hold` reserves what that takes."""
    reading, size = _whole(image), None
    if format_of(image.data) == "JPEG":  # Read at a half or less, a photograph needs far less.
        header, scale = JpegImageFile(io.BytesIO(image.data)), 1
        width, height = size = header.size
        if orientation_of(header) in ON_ITS_SIDE:
            width, height = size = height, width
        while max(size) // scale > LONGEST_SIDE_SHOWN:
            scale *= 2
        if scale > 1:
            reading = Preprocessing(size=height // scale or 1, width=width // scale or 1)
    with for_a_person() as refusals:
        opened = _open(image, max_pixels)
        with hold(opened.peak_bytes(reading)):
            picture = Image.fromarray(opened.read(reading))
            size = size or picture.size
            picture.thumbnail((LONGEST_SIDE_SHOWN, LONGEST_SIDE_SHOWN))
            return Preview(_png(picture), size, is_enhanced=bool(refusals))


def without_tags(image: StoredImage) -> BareFile:
    """A file that gives the same pixels with no `frame` or `channels`, and says nothing else.

    A JPEG or a PNG keeps its own coding where it can. The rest become PNGs.
    """
    with for_a_person() as refusals:
        pixels = _pixels(image)
    strip = {"JPEG": _bare_jpeg, "PNG": _bare_png}.get(format_of(image.data))
    if strip and not refusals:
        bare = StoredImage(strip(image.data), None, None, image.window)
        try:
            if bare.data == image.data or np.array_equal(_pixels(bare), pixels):
                return BareFile(bare.data, is_enhanced=False)
        except ImageError:
            pass
    return BareFile(_png(Image.fromarray(pixels)), is_enhanced=bool(refusals))


def _bare_jpeg(data: bytes) -> bytes:
    """Without comments, EXIF, XMP, thumbnails, or whatever follows the picture."""
    parts, at, is_in_scan = [data[:2]], 2, False
    while found := _JPEG_MARKER.search(data, at):
        start, marker = found.start(), found[0][1]
        if is_in_scan:
            parts.append(data[at:start])
        if marker == 0xD9:
            break
        at, is_in_scan = start + 2 + int.from_bytes(data[start + 2 : start + 4]), marker == 0xDA
        if marker < 0xE0 or _JPEG_COLOUR.match(data, start + 1):
            parts.append(data[start:at])
    if (turn := orientation_of(JpegImageFile(io.BytesIO(data)))) in range(2, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = turn
        tags = exif.tobytes()
        parts.insert(1, b"\xff\xe1" + (len(tags) + 2).to_bytes(2) + tags)
    return b"".join([*parts, b"\xff\xd9"])


def _bare_png(data: bytes) -> bytes:
    parts, at, kind = [data[:8]], 8, b""
    while at < len(data) and kind != b"IEND":
        end, kind = at + 12 + int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if kind in _PNG_CHUNKS:
            parts.append(data[at:end])
        at = end
    return b"".join(parts)


def _open(image: StoredImage, max_pixels: int) -> OpenedImage:
    return open_image(image.data, channels=image.channels, frame=image.frame, max_pixels=max_pixels)


def _whole(image: StoredImage) -> Preprocessing:
    return Preprocessing(size=None, window=image.window)


def _pixels(image: StoredImage) -> Pixels:
    """A server has taken this file, under whatever --max-pixels it had."""
    return _open(image, 1 << 32).read(_whole(image))


def _png(picture: Image.Image) -> bytes:
    picture.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()

"""JPEG, decoded at 1/2, 1/4 or 1/8 of its size where that still covers the model's input."""

import io
from functools import partial

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from demur.images.colour import to_srgb
from demur.images.opened import OpenedImage, choose_frame, count_pixels
from demur.images.orientation import orientation_of, upright
from demur.images.resize import fit_image, fit_reduced, to_pixels
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageTooLargeError
from demur.schema.manifest import Preprocessing

_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA
# Huffman and quantisation tables, restart interval, JFIF and comments.
_PLAIN_SEGMENTS = frozenset((0xC4, 0xDB, 0xDD, 0xE0, 0xFE))
# Each scan is a pass over the whole picture, yet can take only a few bytes. Encoders write ten.
_MAX_SCANS = 1000


def open_jpeg(data: bytes, *, frame: int | None, max_pixels: int) -> OpenedImage:
    """A phone's MPO is read as its first picture: the others are previews or depth maps."""
    choose_frame(frame, has_several=False)
    if size := _plain_size(data):
        decode = partial(_decode, data, size, "RGB", None, 1)
    else:
        header = JpegImageFile(io.BytesIO(data))
        if header.info.get("progressive") and data.count(b"\xff\xda") > _MAX_SCANS:
            raise ImageTooLargeError(
                f"The JPEG has over {_MAX_SCANS} progressive scans. Save it again."
            )
        size, profile = header.size, header.info.get("icc_profile")
        decode = partial(_decode, data, size, header.mode, profile, orientation_of(header))
    return OpenedImage(count_pixels(*size, max_pixels=max_pixels), decode)


def _plain_size(data: bytes) -> tuple[int, int] | None:
    """Return the size of a baseline colour JPEG that has no metadata, and None for any other.

    This is the common upload, and Pillow's header parser would add a tenth to its cost.
    """
    size = None
    at, last = 2, len(data) - 10
    while at < last and data[at] == 0xFF:
        marker = data[at + 1]
        if marker not in _PLAIN_SEGMENTS:
            if marker == _START_OF_SCAN:
                return size
            if marker != _BASELINE_FRAME or size or data[at + 4] != 8 or data[at + 9] != 3:
                return None
            size = data[at + 7] << 8 | data[at + 8], data[at + 5] << 8 | data[at + 6]
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def _decode(
    data: bytes,
    full_size: tuple[int, int],
    mode: str,
    profile: bytes | None,
    orientation: int,
    preprocessing: Preprocessing,
) -> Pixels:
    width, height = full_size
    size = preprocessing.size
    room = min(width, height) // size if size else 1
    scale = 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1
    # What `draft` and `load` do, in one call, and strict even if LOAD_TRUNCATED_IMAGES is set.
    reduced_size = -(-width // scale), -(-height // scale)
    stored_mode = "CMYK;I" if mode == "CMYK" else mode
    image = Image.frombytes(mode, reduced_size, data, "jpeg", stored_mode, "", scale, 0)
    if profile or mode == "CMYK":
        image = to_srgb(image, profile)
    if size and width == height == size * scale:
        return to_pixels(upright(image, orientation))
    if scale == 1:
        return fit_image(upright(image, orientation), preprocessing)
    return to_pixels(upright(fit_reduced(image, full_size, scale, preprocessing), orientation))

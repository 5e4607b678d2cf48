"""Hands each kind of source to its reader."""

import array
import os
import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from demur.images.arrays import Channels, open_array, view_npy
from demur.images.cameras import file_in
from demur.images.formats import HEAD_BYTES, format_of
from demur.images.jpeg import open_jpeg
from demur.images.opened import MAX_PIXELS, OpenedImage, choose_frame, damaged, raise_if_ours
from demur.images.rasters import PLUGINS, open_loaded, open_raster
from demur.schema.arrays import Pixels
from demur.schema.errors import DemurError, ImageError, ImageTooLargeError
from demur.schema.manifest import Preprocessing

ImageSource: TypeAlias = bytes | str | os.PathLike[str] | Image.Image | NDArray[Any]

# Threads that share a caller's image also share the position in its file.
_callers_file = threading.Lock()


def read_pixels(
    source: ImageSource,
    preprocessing: Preprocessing,
    *,
    channels: Channels | None = None,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Pixels:
    """Return upright sRGB pixels, (size, size, 3), or raise an ImageError. Thread-safe.

    `channels` names the order of a colour array or `.npy` file. `frame` picks one image of a
    stack or an animation.

    >>> blue_first = np.full((480, 640, 3), (255, 0, 0), np.uint8)
    >>> read_pixels(blue_first, Preprocessing(size=1), channels="bgr").tolist()
    [[[0, 0, 255]]]
    """
    opened = open_image(source, channels=channels, frame=frame, max_pixels=max_pixels)
    return opened.read(preprocessing)


def open_image(
    source: ImageSource,
    *,
    channels: Channels | None = None,
    frame: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> OpenedImage:
    """Parse the header and check the limits, at a cost that depends on bytes, not on pixels."""
    try:
        if isinstance(source, bytes):
            return _open_bytes(source, channels, frame, max_pixels)
        if isinstance(source, np.ndarray):
            return _open_numpy(source, channels, frame, max_pixels)
        if isinstance(source, Image.Image):
            return _open_pillow(source, channels, frame, max_pixels)
        if isinstance(source, str | os.PathLike):
            return _open_bytes(_read_file(Path(source)), channels, frame, max_pixels)
        if isinstance(source, bytearray | memoryview | array.array):
            return _open_bytes(bytes(source), channels, frame, max_pixels)
    except DemurError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError("The image has too many pixels. Scale it down first.") from error
    except Exception as error:  # Pillow's parsers raise a dozen types on damaged files.
        raise_if_ours(error)
        raise damaged(error) from error
    raise ImageError(
        f"A {type(source).__name__} is not an image. Pass a path, a file's bytes, a PIL image "
        "or a NumPy array. For a ROS message, pass a CompressedImage's data, or cv_bridge's array."
    )


def _open_numpy(
    values: NDArray[Any], channels: Channels | None, frame: int | None, max_pixels: int
) -> OpenedImage:
    if data := file_in(values):
        return _open_bytes(data, channels, frame, max_pixels)
    return open_array(values, channels=channels, frame=frame, max_pixels=max_pixels)


def _open_bytes(
    data: bytes, channels: Channels | None, frame: int | None, max_pixels: int
) -> OpenedImage:
    format = format_of(data)
    if format == "JPEG":
        return open_jpeg(data, frame=frame, max_pixels=max_pixels)
    if format == "NPY":
        return _open_numpy(view_npy(data), channels, frame, max_pixels)
    if format == "DICOM":
        from demur.images.dicom import open_dicom  # pydicom is slow to import.

        return open_dicom(data, frame=frame, max_pixels=max_pixels)
    if format == "TIFF":
        from demur.images.tiff import open_tiff  # So is tifffile.

        return open_tiff(data, frame=frame, max_pixels=max_pixels)
    return open_raster(data, format, frame=frame, max_pixels=max_pixels)


def _read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
            format_of(head)  # A stray video is refused before it fills the memory.
            return head + file.read()
    except OSError as error:
        raise_if_ours(error)
        raise ImageError(
            f"Cannot read {str(path)[:300]!r}: {error.strerror}. Check the path."
        ) from error


def _open_pillow(
    image: Image.Image, channels: Channels | None, frame: int | None, max_pixels: int
) -> OpenedImage:
    if channels in ("bgr", "bgra"):
        raise ImageError(f"A PIL image is never {channels}. Pass the array it was made from.")
    with _callers_file:
        if not isinstance(image, ImageFile.ImageFile):
            choose_frame(frame, has_several=False)
            return open_loaded(image, max_pixels=max_pixels)
        if frame is None:
            frame = image.tell() or None  # Seeking a frame names it.
        is_jpeg = image.format in ("JPEG", "MPO") and not frame
        # Pillow counts a TIFF's pages, which are not its pictures if some are thumbnails.
        is_read_here = image.format in PLUGINS or (image.format == "TIFF" and not image.tell())
        if not (image.tile and image.fp and (is_jpeg or is_read_here)):
            has_several = not is_jpeg and getattr(image, "is_animated", False)
            if choose_frame(frame, has_several=has_several) != image.tell():
                raise ImageError(f"The PIL image is at another frame. Call seek({frame}) on it.")
            if image.tile and not image.fp:
                raise ImageError("The PIL image's file is closed. Use it inside its `with` block.")
            opened = open_loaded(image, max_pixels=max_pixels)
            image.load()
            return opened
        # Not decoded yet, so its file says all there is to say, and gives what its path gives.
        position = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read()
        image.fp.seek(position)
    return _open_bytes(data, None, frame, max_pixels)

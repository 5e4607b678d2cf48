"""Raw pixels: a NumPy array, or one saved as `.npy`."""

import io
import math
from functools import partial
from typing import IO, Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from demur.images.cameras import refuse_unconverted
from demur.images.colour import is_filler, to_srgb
from demur.images.depth import SIXTEEN_BITS, to_8_bits
from demur.images.opened import OpenedImage, UnnamedChannelsError, choose_frame, count_pixels
from demur.images.resize import fit_array, to_pixels
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError
from demur.schema.manifest import Preprocessing

Channels: TypeAlias = Literal["rgb", "bgr", "rgba", "bgra", "grey"]

_CHANNELS = get_args(Channels)
_MAX_HEADER_BYTES = 4096


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npy_header(stream: IO[bytes]) -> NpyHeader:
    """Read up to the start of the data. Raise ValueError unless that is a plain array."""
    head = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    try:
        version = npy.read_magic(head)
        read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(head)
    except Exception as error:  # The header is Python source, and its parser raises freely.
        raise ValueError("its header is damaged") from error
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if any(isinstance(side, bool) or side < 0 for side in shape) or dtype.subdtype:
        raise ValueError("its header is damaged")
    stream.seek(head.tell())
    return NpyHeader(shape, "F" if fortran_order else "C", dtype)


def view_npy(data: bytes) -> NDArray[Any]:
    """Return the array in a `.npy` file without copying it."""
    stream = io.BytesIO(data)
    try:
        header = read_npy_header(stream)
        if header.data_bytes != len(data) - stream.tell():
            raise ValueError("its length is not what its header says")
        return np.ndarray(header.shape, header.dtype, data, stream.tell(), order=header.order)
    except ValueError as error:
        raise ImageError(
            f"The .npy file cannot be read: {error}. Send one whole uint8 array, as numpy.save "
            "writes it."
        ) from error


def open_array(
    array: NDArray[Any], *, channels: Channels | None, frame: int | None, max_pixels: int
) -> OpenedImage:
    if channels is not None and channels not in _CHANNELS:
        raise ImageError(
            f"channels must be one of {', '.join(_CHANNELS)}, not {channels!r}. ROS's bgr8 is "
            "bgr, mono8 is grey, and BGRx is bgra. Convert YUV or Bayer with cv2.cvtColor."
        )
    if array.dtype.kind != "u" or array.dtype.itemsize > 2:
        raise ImageError(
            f"The array is {array.dtype.name}, whose black and white are unknown. Scale it to "
            "0..255, without normalising, and pass array.astype('uint8')."
        )
    array = np.asarray(array)
    refuse_unconverted(array, is_grey=channels == "grey")
    if array.ndim not in (2, 3):
        raise ImageError(
            f"The array has shape {array.shape}. Pass one image at a time, as (height, width, "
            "channels) or, if grey, (height, width)."
        )
    if array.ndim == 3:
        _check_channels(array.shape, channels)
        array = array[..., 0] if array.shape[2] == 1 else array
    choose_frame(frame, has_several=False)
    count = count_pixels(array.shape[1], array.shape[0], max_pixels=max_pixels)
    peak = count * (24 if array.shape[2:] == (4,) else 8) + array.nbytes * (array.itemsize - 1)
    return OpenedImage(count, partial(_decode, array, channels in ("bgr", "bgra")), peak)


def _check_channels(shape: tuple[int, ...], channels: Channels | None) -> None:
    depth = shape[2]
    if depth not in (1, 3, 4):
        fix = (
            "It looks channels-first: pass array.transpose(1, 2, 0)."
            if shape[0] in (1, 3, 4)
            else "Pass one image, with 1, 3 or 4 channels as its last axis."
        )
        raise ImageError(f"The array has shape {shape}, not (height, width, channels). {fix}")
    orders = ("rgb", "bgr") if depth == 3 else ("rgba", "bgra")
    if depth > 1 and channels not in orders:
        misfit = f"channels={channels!r} does not fit. " if channels else ""
        raise UnnamedChannelsError(
            f"{misfit}Name the order of the array's {depth} channels: channels={orders[0]!r}, or "
            f"channels={orders[1]!r} if it comes from OpenCV."
        )


def _decode(array: NDArray[Any], blue_first: bool, preprocessing: Preprocessing) -> Pixels:
    if array.dtype.itemsize > 1:
        array = to_8_bits(array, window=preprocessing.window, full_range=SIXTEEN_BITS)
    if array.shape[2:] == (4,):
        is_opaque = is_filler(array[..., 3].min(), array[..., 3].max())
        array = array[..., :3] if is_opaque else np.asarray(to_srgb(Image.fromarray(array)))
    image = fit_array(array, preprocessing)
    if blue_first and image.mode == "RGB":
        image = Image.merge("RGB", image.split()[::-1])
    return to_pixels(image)

"""What cameras deliver in an array besides a picture: a file, a flat buffer, YUV or Bayer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.images.formats import HEAD_BYTES, format_of, is_image
from demur.images.misleading import refuse_for_a_model
from demur.schema.errors import ImageError

_IF_GREY = "If it really is a grey picture, pass channels='grey'."


def file_in(array: NDArray[Any]) -> bytes | None:
    """The image file that a vector, row or column of bytes holds, as from `cv2.imencode`."""
    if array.dtype != np.uint8 or array.size not in array.shape:
        return None
    head = array.flat[:HEAD_BYTES].tobytes()
    return array.tobytes() if is_image(head) and format_of(head) != "NPY" else None


def refuse_unconverted(array: NDArray[Any], *, is_grey: bool) -> None:
    """Most of these have the shape of a grey picture, and would get an answer."""
    if array.ndim not in (1, 2, 3) or not array.size:
        return
    rows, columns, depth = (*array.shape, 1, 1)[:3]
    narrow, long = sorted((rows, columns))
    if array.ndim == 1 or (depth == 1 and narrow <= 4 and long >= 256 * narrow and not is_grey):
        refuse_for_a_model(
            f"The array has shape {array.shape}, so it is a flat buffer, and no encoded image such "
            "as a JPEG. Reshape raw pixels to (height, width, channels). Decode a video first."
        )
    if depth == 2:
        raise ImageError(
            "The array has 2 channels, as YUYV and UYVY (YUV 4:2:2) have. Convert it with "
            "cv2.cvtColor, and name the result's channels."
        )
    if depth > 1 or is_grey:
        return
    # A 4:3 or 16:9 frame of a usual width, with half as many rows of colour below it.
    if columns % 160 == 0 and 32 * rows in (36 * columns, 27 * columns) and array.itemsize == 1:
        refuse_for_a_model(
            f"The array has the shape of a {columns}x{rows * 2 // 3} frame in NV12 or I420 (YUV "
            f"4:2:0). Convert it with cv2.cvtColor. {_IF_GREY}"
        )
    if narrow >= 64 and _is_interleaved(array):
        refuse_for_a_model(
            "The array's columns alternate, as in a Bayer mosaic or in rows of packed YUYV or RGB. "
            f"Reshape it, or convert it with cv2.cvtColor. {_IF_GREY}"
        )


def _is_interleaved(array: NDArray[Any]) -> bool:
    """In a picture, a pixel is more like its neighbour than like those further along."""
    rows = array[:: len(array) // 16 | 1, :2048].astype(np.float32)
    near, *far = (np.abs(rows[:, gap:] - rows[:, :-gap]).mean() for gap in (1, 2, 3, 4))
    return bool(near > 1.5 * min(far) + 1)

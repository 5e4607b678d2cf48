"""An image whose header has passed the limits and whose pixels are not decoded yet."""

import errno
import math
from collections.abc import Callable

import numpy as np

from demur.schema.arrays import Pixels
from demur.schema.errors import DemurError, ImageError, ImageTooLargeError
from demur.schema.manifest import Preprocessing

MAX_PIXELS = 64_000_000
# Each row costs memory of its own, so a one-pixel-wide image is dearer than its area says.
MAX_SIDE = 65_535
_WORKING_BYTES = 1 << 20
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class UnnamedFrameError(ImageError):
    """The image is a stack, and the caller named no frame."""


class UnnamedChannelsError(ImageError):
    """The image is a colour array, and the caller named no order that fits."""


class OpenedImage:
    """An image that is ready to decode. `pixel_count` says how much work that is."""

    __slots__ = ("_decode", "_peak", "pixel_count")

    def __init__(
        self,
        pixel_count: int,
        decode: Callable[[Preprocessing], Pixels],
        peak: int | Callable[[Preprocessing], int],
    ) -> None:
        self.pixel_count = pixel_count
        self._decode, self._peak = decode, peak

    def peak_bytes(self, preprocessing: Preprocessing) -> int:
        """An upper estimate, from the header alone, of the memory that `read` needs."""
        peak = self._peak if isinstance(self._peak, int) else self._peak(preprocessing)
        returned = math.prod(preprocessing.shape) if preprocessing.size else self.pixel_count
        return peak + _WORKING_BYTES + (26 if preprocessing.scaling else 10) * returned

    def read(self, preprocessing: Preprocessing) -> Pixels:
        """Return read-only, C-contiguous RGB pixels that share no memory with the source."""
        try:
            return self._decode(preprocessing)
        except DemurError:
            raise
        except Exception as error:  # The decoders raise a dozen types on damaged files.
            raise_if_ours(error, needs=self.peak_bytes(preprocessing))
            raise damaged(error) from error


def raise_if_ours(error: Exception, *, needs: int = 0) -> None:
    """Raise if this machine is to blame, not the image: it lacks memory, file handles or a codec.

    Codecs report a failed allocation as a broken file, so `needs` bytes are asked for again.
    """
    if isinstance(error, MemoryError | ImportError):
        raise error
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        raise OSError(error.errno, error.strerror) from None  # Without the path of some module.
    np.empty(needs, np.uint8)  # Never touched, so it costs nothing.


def damaged(cause: Exception) -> ImageError:
    return ImageError(
        f"The image is damaged, cut short or of a rare kind ({str(cause)[:100]}). "
        "Send the whole file, or save it again as PNG or JPEG."
    )


def count_pixels(width: int, height: int, *, max_pixels: int) -> int:
    """Return the area of an image, if it is within the limits."""
    if width <= 0 or height <= 0:
        raise ImageError(f"The image is {width}x{height}, so it has no pixels. Check its source.")
    if width * height > max_pixels or width > MAX_SIDE or height > MAX_SIDE:
        raise ImageTooLargeError(
            f"The image is {width}x{height}; the limit is {max_pixels:,} pixels, and "
            f"{MAX_SIDE:,} a side. Scale it down first."
        )
    return width * height


def choose_frame(frame: int | None, *, has_several: bool) -> int:
    """Return the frame to read. Taking the first of several unasked would ignore the rest."""
    if frame is None and has_several:
        raise UnnamedFrameError(
            "The image is a stack or an animation. Name one frame (frame=0 is the first), or "
            "save the frames as separate images."
        )
    if frame and (frame < 0 or not has_several):
        raise no_such_frame(frame)
    return frame or 0


def no_such_frame(frame: int) -> ImageError:
    return ImageError(f"The image has no frame {frame}. Frames are counted from 0.")

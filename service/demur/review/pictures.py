"""A stored file as a PNG, through the decoder that the model's input went through."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from PIL import Image

from demur.images import MAX_PIXELS, open_image
from demur.review.lookups import StoredImage
from demur.schema.manifest import Preprocessing


def as_png(
    image: StoredImage,
    *,
    longest_side: int | None = None,
    max_pixels: int = MAX_PIXELS,
    hold: Callable[[int], AbstractContextManager[object]] = nullcontext,
) -> bytes:
    """Upright and in sRGB, at its own size unless that is over `longest_side`.

    `hold` reserves the bytes that this takes.
    """
    whole, buffer = Preprocessing(size=None, window=image.window), io.BytesIO()
    opened = open_image(
        image.data, channels=image.channels, frame=image.frame, max_pixels=max_pixels
    )
    with hold(opened.peak_bytes(whole)):
        picture = Image.fromarray(opened.read(whole))
        if longest_side:
            picture.thumbnail((longest_side, longest_side))
        picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()

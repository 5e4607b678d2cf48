"""A stored file as a PNG, through the decoder that the model's input went through."""

import io

from PIL import Image

from demur.images import MAX_PIXELS, read_pixels
from demur.review.lookups import StoredImage
from demur.schema.manifest import Preprocessing


def as_png(
    image: StoredImage, *, longest_side: int | None = None, max_pixels: int = MAX_PIXELS
) -> bytes:
    """Upright and in sRGB, at its own size unless that is over `longest_side`."""
    whole = Preprocessing(size=None, window=image.window)
    pixels = read_pixels(
        image.data, whole, channels=image.channels, frame=image.frame, max_pixels=max_pixels
    )
    picture, buffer = Image.fromarray(pixels), io.BytesIO()
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()

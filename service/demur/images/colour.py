"""Any 8-bit mode, colour profile and transparency to opaque sRGB or grey."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from demur.images.depth import NEARLY_ALL
from demur.images.misleading import refuse_for_a_model
from demur.schema.errors import ImageError

GREY_MODES = ("1", "L", "LA", "La")
# Nobody means a whole picture to be this faint.
_FAINT = 64
_PALE = 240
_PROFILE_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}


def to_srgb(image: Image.Image, profile: bytes | None = None) -> Image.Image:
    """Return mode RGB or L, as the image looks on a white page. `image` is left as it is."""
    mode = "L" if image.mode in GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    alpha, is_webp = None, image.format == "WEBP"
    if image.has_transparency_data:
        image = image.convert("LA" if mode == "L" else "RGBA")
        alpha = image.getchannel("A")
    if image.mode != mode:
        image = image.convert(mode)
    if profile and (transform := _transform_to_srgb(profile, mode)):
        image = transform.apply(image)
    elif mode == "CMYK":
        image = image.convert("RGB")
    return image if alpha is None else _on_white(image, alpha, is_webp)


def is_filler(least: int, most: int) -> bool:
    """Whether an alpha of this range only pads each pixel to four bytes, as cameras' does."""
    return least == most and not _FAINT <= most < 255


def _on_white(image: Image.Image, alpha: Image.Image, is_webp: bool) -> Image.Image:
    least, most = np.flatnonzero(alpha.histogram())[[0, -1]].tolist()
    # In place of colours that cannot be seen, WebP stores whatever is cheap, and others store one.
    is_lost = most == 0 and (is_webp or image.getcolors(1))
    if is_filler(least, most) and not is_lost:
        return image
    page = Image.new(image.mode, image.size, "white")
    page.paste(image, mask=alpha)
    pale = np.reshape(page.histogram(), (-1, 256))[:, _PALE:].sum(axis=1).min()
    if most < _FAINT or (least < most and pale > NEARLY_ALL * page.width * page.height):
        refuse_for_a_model(
            "The image's transparency (alpha) leaves a nearly blank page when it is laid on white. "
            "Drop the alpha channel, or lay the picture on a background of your own."
        )
        page = Image.new(image.mode, image.size, "grey")  # Both white and black ink show on it.
        page.paste(image, mask=alpha.point(lambda each: each * 255 // most if most else 255))
    return page


@lru_cache(maxsize=4)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the profile's transform to sRGB, or None if it changes nothing."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != _PROFILE_SPACES[mode]:
            return None  # Left over from before a change of mode. Viewers ignore it too.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError) as error:
        raise ImageError(
            "The image's ICC colour profile is damaged, so its colours are unknown. "
            "Save it again as sRGB, or remove the profile."
        ) from error
    # The many sRGB profiles differ by rounding, which must not change an image's pixels.
    colours = np.array([list(product(range(0, 256, 17), repeat=3))], np.uint8)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), np.int16) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None

"""PNG, WebP, AVIF, HEIC, BMP, GIF and PPM files, and images that Pillow already holds."""

import importlib
import io
from functools import partial
from importlib.util import find_spec

from PIL import Image, ImageFile

from demur.images.colour import GREY_MODES, to_srgb
from demur.images.colour_spaces import bmp_profile, exif_profile, heif_profile, png_profile
from demur.images.deep_rasters import is_deep, narrow_file, narrow_grey
from demur.images.opened import (
    OpenedImage,
    choose_frame,
    count_pixels,
    no_such_frame,
    raise_if_ours,
)
from demur.images.orientation import orientation_of, upright
from demur.images.resize import fit_image
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageTooLargeError, UnsupportedImageError
from demur.schema.manifest import Preprocessing

# Only these of Pillow's forty-odd parsers ever see a file, each imported on first use.
PLUGINS = {name.upper(): name for name in ("Avif", "Bmp", "Gif", "Png", "Ppm", "WebP")}
# The bytes that a pixel takes in the codec, on top of those that it takes in Pillow.
_CODEC_BYTES = {"WEBP": 16, "AVIF": 20, "HEIC": 20}
_COLOUR_TAGS = {"icc_profile", "gamma", "chromaticity"}


def open_raster(data: bytes, format: str, *, frame: int | None, max_pixels: int) -> OpenedImage:
    parse = partial(_parse, data, format, max_pixels)
    unread = [first := parse()]
    count = count_pixels(*first.size, max_pixels=max_pixels)
    index = choose_frame(frame, has_several=getattr(first, "is_animated", False))
    peak = count * _pixel_bytes(first, data, format, is_later_frame=index > 0) + 2 * len(data)
    count *= index + 1
    if count > max_pixels:
        raise ImageTooLargeError(
            f"Frame {index} is drawn over all the frames before it, which together pass the "
            f"limit of {max_pixels:,} pixels. Save that frame as an image of its own."
        )

    def decode(preprocessing: Preprocessing) -> Pixels:
        image = unread.pop() if unread else parse()
        if index != image.tell():
            _seek(image, index)
            count_pixels(*image.size, max_pixels=max_pixels)
        narrowed = narrow_file(image, data, window=preprocessing.window)
        return _finish(image, narrowed, preprocessing, data)

    return OpenedImage(count, decode, peak)


def _parse(data: bytes, format: str, max_pixels: int) -> ImageFile.ImageFile:
    if format != "HEIC":
        name = PLUGINS[format]
        parser = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    elif find_spec("pillow_heif"):
        parser = importlib.import_module("pillow_heif").HeifImageFile
    else:
        raise UnsupportedImageError(
            "The file is HEIC. Convert it to JPEG or PNG, or install demur with its heic extra."
        )
    try:
        image: ImageFile.ImageFile = parser(io.BytesIO(data))
    except OSError as error:
        # libwebp takes its two canvases before it tells the size.
        if format == "WEBP" and len(data) >= 8 + int.from_bytes(data[4:8], "little"):
            raise_if_ours(error, needs=8 * max_pixels)
        raise
    return image


def _pixel_bytes(image: Image.Image, data: bytes, format: str, *, is_later_frame: bool) -> int:
    is_plain = not (image.has_transparency_data or _COLOUR_TAGS & image.info.keys())
    held = (4 if image.mode in ("1", "L") else 12) if is_plain and format != "AVIF" else 20
    held += 4 * (format != "BMP") + 12 * is_deep(image, data) + 16 * is_later_frame
    return held + _CODEC_BYTES.get(format, 0)


def open_loaded(image: Image.Image, *, max_pixels: int) -> OpenedImage:
    """Open the pixels that `image` holds, as opposed to the file it came from."""

    def decode(preprocessing: Preprocessing) -> Pixels:
        return _finish(image, narrow_grey(image, window=preprocessing.window), preprocessing)

    count = count_pixels(*image.size, max_pixels=max_pixels)
    return OpenedImage(count, decode, 24 * count)


def _seek(image: Image.Image, frame: int) -> None:
    try:
        image.seek(frame)
    except EOFError:
        raise no_such_frame(frame) from None


def _finish(
    image: Image.Image, narrowed: Pixels | None, preprocessing: Preprocessing, data: bytes = b""
) -> Pixels:
    if narrowed is None:
        image.load()  # First, because a TIFF turns itself upright here and drops its orientation.
    shown = image if narrowed is None else Image.fromarray(narrowed)
    shown = to_srgb(shown, _profile(image, data, grey=shown.mode in GREY_MODES))
    return fit_image(upright(shown, orientation_of(image)), preprocessing)


def _profile(image: Image.Image, data: bytes, *, grey: bool) -> bytes | None:
    if image.format == "PNG":
        return png_profile(image, data, grey=grey)
    if profile := image.info.get("icc_profile"):
        return bytes(profile)
    if image.format == "BMP":
        return bmp_profile(data)
    if image.format in ("AVIF", "HEIF"):
        return heif_profile(data, grey=grey)
    return exif_profile(image) if image.format in ("JPEG", "MPO") else None

"""PNG, TIFF, WebP, AVIF, BMP, GIF and PPM files, and images that Pillow already holds."""

import importlib
import io

from PIL import Image, ImageFile

from demur.images.colour import to_srgb
from demur.images.deep_rasters import narrow_file, narrow_grey
from demur.images.opened import OpenedImage, choose_frame, count_pixels, no_such_frame
from demur.images.orientation import orientation_of, upright
from demur.images.resize import fit_image
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageTooLargeError
from demur.schema.manifest import Preprocessing

# Only these of Pillow's forty-odd parsers ever see a file, each imported on first use.
PLUGINS = {name.upper(): name for name in ("Avif", "Bmp", "Gif", "Png", "Ppm", "Tiff", "WebP")}


def open_raster(data: bytes, format: str, *, frame: int | None, max_pixels: int) -> OpenedImage:
    name = PLUGINS[format]
    parser = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")

    def parse() -> ImageFile.ImageFile:
        image: ImageFile.ImageFile = parser(io.BytesIO(data))
        if format == "TIFF" and frame and image.is_animated:  # type: ignore[attr-defined]
            _seek(image, frame)  # Pages differ in size, and seeking one decodes nothing.
        return image

    unread = [parse()]
    count = count_pixels(*unread[0].size, max_pixels=max_pixels)
    index = choose_frame(frame, has_several=getattr(unread[0], "is_animated", False))
    if format != "TIFF":
        count *= index + 1
        if count > max_pixels:
            raise ImageTooLargeError(
                f"Frame {index} is drawn over all the frames before it, which together pass the "
                f"limit of {max_pixels:,} pixels. Save that frame as an image of its own."
            )

    def at_frame() -> ImageFile.ImageFile:
        image = unread.pop() if unread else parse()
        if index:
            _seek(image, index)
            count_pixels(*image.size, max_pixels=max_pixels)
        return image

    def decode(preprocessing: Preprocessing) -> Pixels:
        image = at_frame()
        narrowed = narrow_file(image, window=preprocessing.window, data=data, reopen=at_frame)
        return _finish(image, narrowed, preprocessing)

    return OpenedImage(count, decode)


def open_loaded(image: Image.Image, *, max_pixels: int) -> OpenedImage:
    """Open the pixels that `image` holds, as opposed to the file it came from."""

    def decode(preprocessing: Preprocessing) -> Pixels:
        return _finish(image, narrow_grey(image, window=preprocessing.window), preprocessing)

    return OpenedImage(count_pixels(*image.size, max_pixels=max_pixels), decode)


def _seek(image: Image.Image, frame: int) -> None:
    try:
        image.seek(frame)
    except EOFError:
        raise no_such_frame(frame) from None


def _finish(image: Image.Image, narrowed: Pixels | None, preprocessing: Preprocessing) -> Pixels:
    if narrowed is None:
        image.load()  # First, because a TIFF turns itself upright here and drops its orientation.
    shown = image if narrowed is None else Image.fromarray(narrowed)
    shown = to_srgb(shown, image.info.get("icc_profile"))
    return fit_image(upright(shown, orientation_of(image)), preprocessing)

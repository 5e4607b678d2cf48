"""A map laid over its picture, with a legend."""

import io

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from demur.schema.arrays import Floats, Pixels

_SIDE = 448
_LEGEND = 36
_LONGEST_NAME = 28
_OPACITY = 0.55
_OUTLINED = 0.75
# From dark blue to yellow, and ever lighter, so that the colour-blind can read it.
_RAMP = np.array([(10, 10, 41), (77, 26, 122), (184, 51, 115), (247, 140, 51), (252, 247, 166)])
# A faint map stays faint: stretched to its own peak, noise would look like a finding.
_LEAST_TOP = 1.0


def backdrop(whole: Pixels) -> Image.Image:
    """The picture at the overlay's size, and grey, so that all colour is the map's."""
    height, width = whole.shape[:2]
    size = [max(1, round(_SIDE * side / max(width, height))) for side in (width, height)]
    return ImageOps.grayscale(Image.fromarray(whole).resize((size[0], size[1]))).convert("RGB")


def title_of(name: str, class_name: str) -> str:
    """A class is named only if the legend has the room, and its font the letters.

    >>> title_of("evidence", "mild"), title_of("evidence", "軽度"), title_of("unfamiliar", "mild")
    ('Evidence for mild', 'Evidence', 'Unfamiliar')
    """
    fits = class_name.isascii() and class_name.isprintable() and len(class_name) <= _LONGEST_NAME
    return f"Evidence for {class_name}" if name == "evidence" and fits else name.capitalize()


def overlay(picture: Image.Image, values: Floats, box: tuple[float, ...], title: str) -> bytes:
    """A PNG. What lies outside `box` was not shown to the model, and stays grey."""
    top = max(float(values.max()), _LEAST_TOP)
    left, upper, right, lower = (round(share * picture.size[i % 2]) for i, share in enumerate(box))
    size = max(1, right - left), max(1, lower - upper)
    shares = Image.fromarray((values / top).astype(np.float32))
    canvas = Image.new("RGB", (_SIDE, picture.height + _LEGEND), "white")
    margin = (_SIDE - picture.width) // 2
    canvas.paste(picture, (margin, 0))
    _tint(canvas, np.asarray(shares.resize(size, Image.Resampling.BICUBIC)), (margin + left, upper))

    canvas.paste("grey", (0, picture.height + 4, _SIDE, picture.height + 16))
    _tint(canvas, np.linspace(0, 1, _SIDE)[None].repeat(12, axis=0), (0, picture.height + 4))
    pen, line = ImageDraw.Draw(canvas), canvas.height - 3
    pen.text((3, line), "0", "black", anchor="ls", font_size=16)
    pen.text((_SIDE - 3, line), f"{top:.1f}", "black", anchor="rs", font_size=16)
    pen.text((_SIDE // 2, line), title, "black", anchor="ms", font_size=16)
    canvas.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def _tint(canvas: Image.Image, shares: Floats, corner: tuple[int, int]) -> None:
    stops = np.linspace(0, 1, len(_RAMP))
    channels = [np.interp(shares, stops, channel) for channel in _RAMP.T]
    colours = Image.fromarray(np.dstack(channels).astype(np.uint8))
    canvas.paste(colours, corner, Image.new("L", colours.size, round(255 * _OPACITY)))
    # The picture's own light and shade show through the colours, but cannot pass for a line.
    high = Image.fromarray(shares >= _OUTLINED).convert("L")
    for colour, width in (("black", 5), ("white", 3)):
        near = high.filter(ImageFilter.MaxFilter(width)), high.filter(ImageFilter.MinFilter(width))
        canvas.paste(colour, corner, ImageChops.difference(*near))

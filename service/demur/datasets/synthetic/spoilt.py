"""Ways to spoil a picture. Each takes one image and a strength from 0 (plainly visible) to 1.

Lengths are shares of the image's side, so that a strength means the same at every input size.
"""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from demur.schema.arrays import Pixels

Shift: TypeAlias = Callable[[Pixels, float, Generator], Pixels]
Rest = ParamSpec("Rest")


def any_shape(
    alter: Callable[Concatenate[Pixels, Rest], Pixels],
) -> Callable[Concatenate[Pixels, Rest], Pixels]:
    """Give `alter`, which takes a square, the picture mirrored out to one, and cut it back."""

    @wraps(alter)
    def altered(image: Pixels, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Pixels:
        height, width, _ = image.shape
        if height == width:
            return alter(image, *args, **kwargs)
        rows, columns = max(width - height, 0), max(height - width, 0)
        top, left = rows // 2, columns // 2
        square = np.pad(image, [(top, rows - top), (left, columns - left), (0, 0)], "symmetric")
        return alter(square, *args, **kwargs)[top : top + height, left : left + width]

    return altered


def to_pixels(values: NDArray[Any]) -> Pixels:
    pixels: Pixels = np.rint(values).clip(0, 255).astype(np.uint8)
    return pixels


def between(low: float, high: float, strength: float) -> float:
    """Interpolate in equal ratios, as the eye does."""
    return float(low * (high / low) ** strength)


def blur(image: Pixels, strength: float, rng: Generator) -> Pixels:
    radius = max(len(image) * between(0.014, 0.07, strength), 0.7)
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radius)))


def darken(image: Pixels, strength: float, rng: Generator) -> Pixels:
    return to_pixels(image * between(0.65, 0.08, strength))


def brighten(image: Pixels, strength: float, rng: Generator) -> Pixels:
    return to_pixels(image * between(1.4, 3, strength) + 30 * rng.random())


def add_noise(image: Pixels, strength: float, rng: Generator) -> Pixels:
    shape = image.shape if rng.random() < 0.7 else (*image.shape[:2], 1)
    return to_pixels(image + rng.normal(0, between(7, 50, strength), shape))


def pixelate(image: Pixels, strength: float, rng: Generator) -> Pixels:
    side = len(image)
    blocks = max(side // round(between(2, 5, strength)), 1)
    coarse = Image.fromarray(image).resize((blocks, blocks), Image.Resampling.BOX)
    return np.asarray(coarse.resize((side, side), Image.Resampling.NEAREST))


@any_shape
def soften(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Not spoilt: what another resampler or encoder does to a good picture."""
    side = len(image)
    margin = 0.03 * side * strength
    box = (margin, margin, side - margin, side - margin)
    picture = Image.fromarray(image).resize((side, side), Image.Resampling.BICUBIC, box)
    if rng.random() < 0.5:
        return to_pixels(np.asarray(picture) + rng.normal(0, 1.5 * rng.random(), image.shape))
    # Enlarged first, because files are larger than the graph's input.
    encoded = io.BytesIO()
    picture.resize((4 * len(image),) * 2, Image.Resampling.NEAREST).save(
        encoded, "JPEG", quality=int(rng.integers(70, 96))
    )
    return np.asarray(Image.open(encoded).reduce(4))


# Shake and heavy compression are left out on purpose: they test unseen corruptions.
SPOILERS: dict[str, Shift] = {
    "blur": blur,
    "dark": darken,
    "bright": brighten,
    "noise": add_noise,
    "pixelation": pixelate,
}


@any_shape
def spoil(image: Pixels, rng: Generator) -> Pixels:
    """One fault, or now and then two."""
    kinds = list(SPOILERS.values())
    for kind in rng.choice(len(kinds), size=1 + (rng.random() < 0.2), replace=False):
        image = kinds[kind](image, rng.random(), rng)
    return image

"""Corruptions at fixed strengths, applied to a full-size picture before demur decodes it.

They are written apart from the ones that training uses. Lengths are for 224 px.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

Corruption = Callable[[Image.Image, np.random.Generator], Image.Image]


def _picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def _shake(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    padded = np.pad(np.asarray(image), [(0, 0), (10, 10), (0, 0)], mode="edge")
    return _picture(np.mean([padded[:, x : x + image.width] for x in range(20)], axis=0))


def _cast(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """One channel 15% up and another 15% down."""
    return _picture(np.asarray(image) * rng.permutation([1.15, 1.0, 0.85]))


def _compress(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=5)
    return Image.open(encoded).convert("RGB")


CORRUPTIONS: dict[str, Corruption] = {
    "blur": lambda image, rng: image.filter(ImageFilter.GaussianBlur(7)),
    "dark": lambda image, rng: _picture(np.asarray(image) * 0.35),
    "noise": lambda image, rng: _picture(rng.normal(np.asarray(image), 40)),
    "shake": _shake,
    "pixelation": lambda image, rng: image.reduce(8).resize(image.size, Image.Resampling.NEAREST),
    "cast": _cast,
    "jpeg": _compress,
}

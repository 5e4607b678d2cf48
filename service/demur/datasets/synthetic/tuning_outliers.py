"""Outlier sets for the tune split, where the user gives none.

Most are of kinds that no head trains on. Otherwise the contest would go to whichever head
had learnt the generator, not to the score that carries over to real outliers.
"""

import numpy as np
from numpy.random import Generator
from PIL import Image

from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import any_shape, to_pixels
from demur.schema.arrays import Pixels


def synthetic_outliers(data: LabelledImages, *, seed: int, count: int = 256) -> dict[str, Pixels]:
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(data))[:count]
    images = data.pixels(chosen)
    labels = data.labels[chosen]
    # Ordered by class and rolled half-way round, most images meet one of another class.
    order = labels.argsort()
    pairs = zip(images[order], images[np.roll(order, len(order) // 2)], strict=True)
    return {
        "foreign": np.stack([make_foreign(image, rng) for image in images]),
        "chimera": np.stack([_splice(first, second, rng) for first, second in pairs]),
        "magnified": np.stack([_magnify(image, rng) for image in images]),
        "warped": np.stack([_warp(image, rng) for image in images]),
    }


def _splice(first: Pixels, second: Pixels, rng: Generator) -> Pixels:
    """Half of one subject and half of another: something like a class never seen."""
    angle = rng.uniform(0, 2 * np.pi)
    down, across = (np.linspace(-1, 1, side) for side in first.shape[:2])
    share = np.clip(0.5 + 4 * (down[:, None] * np.sin(angle) + across * np.cos(angle)), 0, 1)
    return to_pixels(share[:, :, None] * first + (1 - share[:, :, None]) * second)


@any_shape
def _magnify(image: Pixels, rng: Generator) -> Pixels:
    side = len(image)
    margin = side * rng.uniform(0.17, 0.3)
    box = (margin, margin, side - margin, side - margin)
    return np.asarray(Image.fromarray(image).resize((side, side), box=box))


@any_shape
def _warp(image: Pixels, rng: Generator) -> Pixels:
    side = len(image)
    rows, columns = np.indices((side, side))
    waves = rng.uniform(1.5, 3, 2) * 2 * np.pi / side
    y = rows + 0.08 * side * np.sin(columns * waves[0] + rng.uniform(0, 7))
    x = columns + 0.08 * side * np.sin(rows * waves[1] + rng.uniform(0, 7))
    warped: Pixels = image[np.rint(y).astype(int) % side, np.rint(x).astype(int) % side]
    return warped

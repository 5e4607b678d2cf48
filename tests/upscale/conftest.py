import numpy as np
import pytest
from PIL import Image

import demur


def _discs(width, height, seed=0):
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[: 2 * height, : 2 * width] / 2
    pixels = np.full((2 * height, 2 * width, 3), 220, np.uint8)
    for _ in range(6):
        x, y, radius = rng.uniform([0, 0, 3], [width, height, 12])
        pixels[np.hypot(columns - x, rows - y) < radius] = rng.integers(40, 200, 3)
    return np.array(Image.fromarray(pixels).reduce(2))


@pytest.fixture(scope="session")
def discs():
    """`discs(width, height, seed)` draws coloured discs, whose edges a network can sharpen."""
    return _discs


@pytest.fixture(scope="session")
def model():
    return demur.load("blood-x4", device="cpu", threads=1)

"""Many images to one array of pixels."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from demur.datasets.examples import one_error
from demur.datasets.storage import MEMORY_BUDGET, allocate
from demur.images import read_pixels
from demur.progress import SILENT, Progress
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError, UsageError
from demur.schema.manifest import Preprocessing


def decode_all(
    images: Sequence[Path | NDArray[Any]],
    preprocessing: Preprocessing,
    *,
    memory_budget: int = MEMORY_BUDGET,
    cache_dir: Path | None = None,
    progress: Progress = SILENT,
) -> Pixels:
    """Return (count, height, width, 3) pixels, on disk in `cache_dir` past `memory_budget` bytes.

    Arrays are grey or RGB.
    """
    if preprocessing.size is None:
        raise UsageError("Images of different sizes cannot share an array. Set a size.")
    shape = (len(images), *preprocessing.shape, 3)
    pixels = allocate(shape, memory_budget=memory_budget, cache_dir=cache_dir)
    problems = []
    with progress.steps("Reading images", len(images)) as advance:
        for row, image in enumerate(images):
            is_file = isinstance(image, Path)
            try:
                pixels[row] = read_pixels(image, preprocessing, channels=None if is_file else "rgb")
            except ImageError as error:
                problems.append(f"{repr(str(image)) if is_file else f'image {row}'}: {error}")
            advance(1)
    refuse_unreadable(problems, total=len(images))
    return pixels


def refuse_unreadable(problems: Sequence[str], *, total: int) -> None:
    if problems:
        count = f"{len(problems):,} of {total:,}"
        raise one_error(f"{count} images cannot be read. Fix or remove them:", problems)


def digest_of(pixels: Pixels) -> bytes:
    """Identify an image by its pixels. Bundles store hashes of this, so it must never change."""
    return hashlib.sha256(pixels.data).digest()

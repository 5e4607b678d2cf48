"""Many images to one array of pixels."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from demur.datasets.examples import one_error
from demur.datasets.storage import MEMORY_BUDGET, allocate
from demur.images import Channels, read_pixels
from demur.images.opened import UnnamedChannelsError, UnnamedFrameError
from demur.progress import SILENT, Progress
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError, UsageError
from demur.schema.manifest import Preprocessing

# In place of advice about options that a data set lacks.
_ADVICE: dict[type[ImageError], str] = {
    UnnamedFrameError: "It is a stack or a cine loop. In a table of labels, add a column headed "
    "frame, counted from 0. Elsewhere, save the frames as separate images.",
    UnnamedChannelsError: "A colour array does not say if it is RGB or BGR. Save it as PNG.",
}


def decode_all(
    images: Sequence[Path | NDArray[Any]],
    preprocessing: Preprocessing,
    *,
    frames: Sequence[int | None] | None = None,
    memory_budget: int = MEMORY_BUDGET,
    cache_dir: Path | None = None,
    progress: Progress = SILENT,
) -> Pixels:
    """Return (count, height, width, 3) pixels, on disk in `cache_dir` past `memory_budget` bytes.

    `frames` has one entry for each image.
    """
    if preprocessing.size is None:
        raise UsageError("Images of different sizes cannot share an array. Set a size.")
    shape = (len(images), *preprocessing.shape, 3)
    pixels = allocate(shape, memory_budget=memory_budget, cache_dir=cache_dir)
    problems = []
    with progress.steps("Reading images", len(images)) as advance:
        for row, image in enumerate(images):
            try:
                pixels[row] = decode(image, preprocessing, frame=frames[row] if frames else None)
            except ImageError as error:
                name = repr(str(image)) if isinstance(image, Path) else f"image {row}"
                problems.append(f"{name}: {_ADVICE.get(type(error), error)}")
            advance(1)
    refuse_unreadable(problems, total=len(images))
    return pixels


def decode(
    image: Path | NDArray[Any], preprocessing: Preprocessing, *, frame: int | None
) -> Pixels:
    """A data set's own arrays are grey or RGB."""
    channels: Channels | None = None
    if not isinstance(image, Path):
        channels = "grey" if image.shape[2:] in ((), (1,)) else "rgb"
    return read_pixels(image, preprocessing, channels=channels, frame=frame)


def refuse_unreadable(problems: Sequence[str], *, total: int) -> None:
    if problems:
        count = f"{len(problems):,} of {total:,}"
        raise one_error(f"{count} images cannot be read. Fix or remove them:", problems)


def digest_of(pixels: Pixels) -> bytes:
    """Identify an image by its pixels. Bundles store hashes of this, so it must never change."""
    return hashlib.sha256(pixels.data).digest()

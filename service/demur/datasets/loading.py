"""From examples to decoded images, with a progress report of what was dropped."""

import os
from collections.abc import Sequence
from pathlib import Path

from demur.datasets import Example, decode_dataset, find_images, label_indices
from demur.datasets.labelled import LabelledImages
from demur.progress import SILENT, Progress
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing
from demur.text import some_of

UNLABELLED = ("unlabelled",)
"""The classes of foreign images."""


def read_unlabelled(folder: str | os.PathLike[str]) -> list[Example]:
    return [Example(str(path), path, *UNLABELLED) for path in find_images([folder])]


def load_images(
    examples: Sequence[Example],
    classes: Sequence[str],
    preprocessing: Preprocessing,
    progress: Progress = SILENT,
    *,
    cache_dir: Path | None = None,
) -> LabelledImages:
    label_indices(examples, classes)  # An unknown class is refused before the long wait.
    with progress.steps("Reading images", len(examples)) as advance:
        decoded = decode_dataset(examples, preprocessing, cache_dir=cache_dir, on_progress=advance)
    if decoded.duplicates:
        progress.note(f"Exact copies of other images, dropped: {decoded.duplicates:,}.")
    if decoded.conflicts:
        progress.warn(
            f"Dropped {len(decoded.conflicts):,} images that are identical but have different "
            f"labels: {some_of(decoded.conflicts)}."
        )
    if not decoded.examples:
        raise DatasetError("No image is left. Give each image one label.")
    return LabelledImages.of(decoded, classes)

"""From examples to distinct, decoded images."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from demur.datasets import Example, find_images, label_indices
from demur.datasets.decoding import decode_all, digest_of
from demur.datasets.labelled import LabelledImages
from demur.datasets.masks import warn_of_masks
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
    """Decode the examples, and keep only the first of identical images.

    A repeat could land in two splits, or count twice towards a certificate.
    """
    labels = label_indices(examples, classes)  # An unknown class is refused before the long wait.
    images = [example.image for example in examples]
    pixels = decode_all(images, preprocessing, cache_dir=cache_dir, progress=progress)
    copies: dict[bytes, list[int]] = defaultdict(list)
    for row, image in enumerate(pixels):
        copies[digest_of(image)].append(row)
    merged = _merge_groups([examples[row].group for row in rows] for rows in copies.values())
    first = {key: rows[0] for key, rows in copies.items() if len(set(labels[rows])) == 1}
    conflicts = [examples[row].name for key in copies if key not in first for row in copies[key]]
    if duplicates := len(examples) - len(first) - len(conflicts):
        progress.note(f"Exact copies of other images, dropped: {duplicates:,}.")
    if conflicts:
        progress.warn(
            f"Dropped {len(conflicts):,} images that are identical but have different labels: "
            f"{some_of(conflicts)}."
        )
    if not first:
        raise DatasetError("No image is left. Give each image one label.")
    for place, row in enumerate(first.values()):
        if row != place:  # Rows only move towards the front, so this is safe in place.
            pixels[place] = pixels[row]
    kept = [examples[row] for row in first.values()]
    if classes != UNLABELLED:
        warn_of_masks(pixels[: len(kept)], [each.name for each in kept], progress)
    groups = [merged.get(each.group, each.group) if each.group else each.name for each in kept]
    return LabelledImages(
        store=pixels[: len(kept)],
        rows=np.arange(len(kept)),
        labels=labels[list(first.values())],
        names=[each.name for each in kept],
        digests=list(first),
        groups=groups if any(each.group is not None for each in kept) else None,
        classes=classes,
        group_aliases=merged,
        values={name: [each.values[name] for each in kept] for name in kept[0].values},
    )


def _merge_groups(sharing: Iterable[list[str | None]]) -> dict[str, str]:
    """Map each group that is linked to others by shared images to the first of their names."""
    links = defaultdict(set)
    for groups in sharing:
        named = [group for group in groups if group is not None]
        for group in named[1:]:
            links[group].add(named[0])
            links[named[0]].add(group)
    merged: dict[str, str] = {}
    for first in sorted(links):
        reached = [first]
        while reached:
            if (group := reached.pop()) not in merged:
                merged[group] = first
                reached += links[group]
    return merged

"""From examples to distinct, decoded images."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from demur.datasets import Example, find_images, label_indices
from demur.datasets.copies import copy_pairs
from demur.datasets.decoding import decode_all, digest_of
from demur.datasets.exports import is_selected
from demur.datasets.grouping import join
from demur.datasets.labelled import LabelledImages
from demur.datasets.masks import warn_of_masks
from demur.datasets.splits import seeded_share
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
    """Decode the examples, keep one of identical images, and join the rest into their groups.

    A repeat could land in two splits, or count twice towards a certificate.
    """
    labels = label_indices(examples, classes)  # An unknown class is refused before the long wait.
    images, frames = [each.image for each in examples], [each.frame for each in examples]
    pixels = decode_all(
        images, preprocessing, frames=frames, cache_dir=cache_dir, progress=progress
    )
    identical: dict[bytes, list[int]] = defaultdict(list)
    for row, image in enumerate(pixels):
        identical[digest_of(image)].append(row)
    if not identical:
        raise DatasetError("No image is left. Give each image one label.")
    rows = [_drawn(same, examples) for same in identical.values()]
    for place, (row, *_) in enumerate(identical.values()):
        if row != place:  # Rows only move towards the front, so this is safe in place.
            pixels[place] = pixels[row]
    pixels, kept = pixels[: len(rows)], [examples[row] for row in rows]
    links = [(same[0], row) for same in identical.values() for row in same[1:]]
    groups, aliases = join(examples, links)
    if classes != UNLABELLED:
        _report_repeats(identical.values(), examples, progress)
        warn_of_masks(pixels, [each.name for each in kept], progress)
        before = len(set(groups))
        groups, aliases = join(examples, [*links, *np.array(rows)[copy_pairs(pixels)].tolist()])
        if joined := before - len(set(groups)):
            progress.note(
                "Some images are turned, mirrored or re-encoded copies of others, or nearly so. "
                f"Each set of copies is one group, which leaves {before - joined:,} groups."
            )
    groups = [groups[row] for row in rows]
    is_grouped = bool(aliases) or len(set(groups)) < len(groups)
    return LabelledImages(
        store=pixels,
        rows=np.arange(len(kept)),
        labels=labels[rows],
        names=[each.name for each in kept],
        digests=list(identical),
        groups=groups if is_grouped else None,
        classes=classes,
        group_aliases=aliases,
        values={name: [each.values[name] for each in kept] for name in kept[0].values},
        unnamed=frozenset(groups).difference(each.group for each in examples),
    )


def _drawn(same: list[int], examples: Sequence[Example]) -> int:
    """Which row stands for an image. Where its labels differ, each row is as likely.

    Dropping such images would drop the hard ones, and a majority would hide how often a grader
    disagrees. The name seeds the draw, so that every job and every model meets the same label.
    """
    same = [row for row in same if not is_selected(examples[row].name)] or same
    if len({examples[row].label for row in same}) == 1:
        return same[0]
    same = sorted(same, key=lambda row: (examples[row].name, examples[row].label))
    return same[int(seeded_share(0, f"label of {examples[same[0]].name}") * len(same))]


def _report_repeats(
    identical: Iterable[list[int]], examples: Sequence[Example], progress: Progress
) -> None:
    disputed: list[str] = []
    copies = labels = 0
    for same in identical:
        if len({examples[row].label for row in same}) > 1:
            disputed.append(examples[same[0]].name)
            labels += len(same) - 1
        else:
            copies += len(same) - 1
    progress.leave_out("exact copies of another image", copies)
    progress.leave_out("further labels of images whose labels differ", labels)
    if copies:
        progress.note(f"Exact copies of other images, dropped: {copies:,}.")
    if disputed:
        progress.warn(
            f"Images with several labels that differ: {len(disputed):,} ({some_of(disputed)}). "
            "Each is used once, with one of its labels drawn at random."
        )

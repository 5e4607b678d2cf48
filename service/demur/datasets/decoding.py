"""Many images to one array of pixels."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from demur.datasets.examples import Example, listing
from demur.datasets.storage import MEMORY_BUDGET, allocate
from demur.images import read_pixels
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError, UsageError
from demur.schema.manifest import Preprocessing


@dataclass(frozen=True)
class Decoded:
    """Distinct images: `examples`, `pixels` and `digests` go row for row."""

    examples: list[Example]
    pixels: Pixels
    digests: list[bytes]
    """SHA-256 of each image's pixels."""
    duplicates: int
    """How many repeats of a kept image were dropped."""
    conflicts: list[str]
    """The names of identical images with different labels, all of which were dropped."""
    group_aliases: dict[str, str]
    """Groups that share an image are one. This maps each of their names to the one it keeps."""


def decode_all(
    sources: Sequence[Path | NDArray[Any]],
    preprocessing: Preprocessing,
    *,
    memory_budget: int = MEMORY_BUDGET,
    cache_dir: Path | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Pixels:
    """Return (count, size, size, 3) pixels, on disk in `cache_dir` if past `memory_budget` bytes.

    Arrays are grey or RGB. `on_progress` gets how many more images are done since its last call.
    """
    size = preprocessing.size
    if size is None:
        raise UsageError("Images of different sizes cannot share an array. Set a size.")
    shape = (len(sources), size, size, 3)
    pixels = allocate(shape, memory_budget=memory_budget, cache_dir=cache_dir)
    problems = []
    for row, source in enumerate(sources):
        is_file = isinstance(source, Path)
        try:
            pixels[row] = read_pixels(source, preprocessing, channels=None if is_file else "rgb")
        except ImageError as error:
            problems.append(f"{repr(str(source)) if is_file else f'image {row}'}: {error}")
        if on_progress:
            on_progress(1)
    refuse_unreadable(problems, total=len(sources))
    return pixels


def refuse_unreadable(problems: Sequence[str], *, total: int) -> None:
    if problems:
        count = f"{len(problems):,} of {total:,}"
        raise listing(f"{count} images cannot be read. Fix or remove them:", problems)


def digest_of(pixels: Pixels) -> bytes:
    """Identify an image by its pixels. Bundles store hashes of this, so it must never change."""
    return hashlib.sha256(pixels.data).digest()


def decode_dataset(
    examples: Sequence[Example],
    preprocessing: Preprocessing,
    *,
    memory_budget: int = MEMORY_BUDGET,
    cache_dir: Path | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Decoded:
    """Decode as `decode_all` does, and keep only the first of identical images.

    A repeat could land in two splits, or count twice towards a certificate.
    """
    pixels = decode_all(
        [example.source for example in examples],
        preprocessing,
        memory_budget=memory_budget,
        cache_dir=cache_dir,
        on_progress=on_progress,
    )
    copies: dict[bytes, list[int]] = defaultdict(list)
    for row, image in enumerate(pixels):
        copies[digest_of(image)].append(row)
    merged = _merge_groups([examples[row].group for row in rows] for rows in copies.values())

    kept: list[Example] = []
    digests, conflicts = [], []
    for digest, rows in copies.items():
        if len({examples[row].label for row in rows}) > 1:
            conflicts += [examples[row].name for row in rows]
            continue
        if rows[0] != len(kept):  # Rows only move towards the front, so this is safe in place.
            pixels[len(kept)] = pixels[rows[0]]
        first = examples[rows[0]]
        kept.append(replace(first, group=merged[first.group]) if first.group in merged else first)
        digests.append(digest)
    duplicates = len(examples) - len(kept) - len(conflicts)
    return Decoded(kept, pixels[: len(kept)], digests, duplicates, conflicts, merged)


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

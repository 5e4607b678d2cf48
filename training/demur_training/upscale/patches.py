"""A folder of images of any sizes, to pairs of small and large patches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from torch import Tensor

from demur.datasets.decoding import digest_of, refuse_unreadable
from demur.datasets.splits import refuse_small, split_by_group
from demur.datasets.storage import MEMORY_BUDGET, allocate
from demur.images import read_pixels
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import DatasetError, ImageError
from demur.schema.manifest import Preprocessing
from demur.upscale.figures import shrink
from demur_training.upscale.network import to_unit

_USUAL_SIDE = 24
# A large image gives several patches, up to this area in all. Every image gives at least one.
_WANTED_AREA = 8192 * _USUAL_SIDE**2


@dataclass(frozen=True)
class Patches:
    """Distinct images: `files`, `digests` and `rows` go together."""

    files: list[Path]
    digests: list[bytes]
    rows: list[range]
    """Each image's patches in `large`."""
    large: Pixels
    scale: int
    too_small: list[Path]

    def split(self, shares: Mapping[str, float], *, seed: int) -> dict[str, Ints]:
        """The images of each split. No image has patches in two."""
        keys = [digest.hex() for digest in self.digests]
        parts = split_by_group(keys, [""] * len(keys), shares=shares, seed=seed)
        refuse_small(parts, {}, units=f"{len(keys)} images", fix="Add some, or change --split.")
        return parts

    def rows_of(self, images: Ints) -> Ints:
        return np.array([row for image in images for row in self.rows[image]])

    def pairs(self, rows: Ints, device: torch.device) -> tuple[Tensor, Tensor]:
        """Small and large patches in [0, 1], under one random mirror and turn."""
        large = self.large[rows]
        turns, mirrored = divmod(int(torch.randint(8, ())), 2)
        large = np.rot90(large[:, ::-1] if mirrored else large, turns, (1, 2)).copy()
        small = np.array([shrink(patch, self.scale) for patch in large])
        return to_unit(torch.tensor(small, device=device)), to_unit(
            torch.tensor(large, device=device)
        )


def usual_side(files: Sequence[Path], preprocessing: Preprocessing, *, scale: int) -> int:
    """The side of a small patch: less than the usual one only if most images are too small."""
    sides = []
    for file in files[:: 1 + len(files) // 9]:
        try:
            sides.append(min(read_pixels(file, preprocessing).shape[:2]) // scale)
        except ImageError:
            continue  # `cut_patches` reports them all at once.
    return min(max(median_low(sides or [0]), 2), _USUAL_SIDE)


def cut_patches(
    files: Sequence[Path],
    preprocessing: Preprocessing,
    *,
    scale: int,
    side: int,
    seed: int,
    cache_dir: Path,
    on_progress: Callable[[int], None],
) -> Patches:
    """`side` is that of a small patch. Exact copies of an image are dropped."""
    span, most = side * scale, math.ceil(_WANTED_AREA / side**2 / len(files))
    shape = (most * len(files), span, span, 3)
    large = allocate(shape, memory_budget=MEMORY_BUDGET, cache_dir=cache_dir)
    kept: dict[bytes, Path] = {}
    rows, too_small, problems, filled = [], [], [], 0
    for file in files:
        on_progress(1)
        try:
            pixels = read_pixels(file, preprocessing)
        except ImageError as error:
            problems.append(f"{str(file)!r}: {error}")
            continue
        height, width = pixels.shape[0] // scale, pixels.shape[1] // scale
        if min(height, width) < side:
            too_small.append(file)
        elif (digest := digest_of(pixels)) not in kept:
            kept[digest] = file
            rows.append(range(filled, filled + min(height * width // side**2, most)))
            filled = rows[-1].stop
            rng = np.random.default_rng([seed, *digest])
            for row in rows[-1]:
                top, left = rng.integers([height - side + 1, width - side + 1]) * scale
                large[row] = pixels[top : top + span, left : left + span]
    refuse_unreadable(problems, total=len(files))
    if not kept:
        raise DatasetError(f"No image is {span} pixels a side or more. Lower --size or --scale.")
    return Patches(list(kept.values()), list(kept), rows, large[:filled], scale, too_small)

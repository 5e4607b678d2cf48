"""The four splits of a training set, and the outliers that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import split_by_group
from demur.schema.arrays import Ints
from demur.schema.errors import DatasetError, UsageError

SPLITS = ("train", "plugin", "tune", "calibration")
_MIN_TRAIN = 8


@dataclass(frozen=True)
class Splits:
    train: LabelledImages
    plugin: LabelledImages
    tune: LabelledImages
    calibration: LabelledImages

    @classmethod
    def of(cls, data: LabelledImages, parts: Mapping[str, Ints]) -> "Splits":
        return cls(*(data.subset(parts[name]) for name in SPLITS))


def parse_shares(text: str) -> dict[str, float]:
    """
    >>> parse_shares("0.6, 0.1, 0.1, 0.2")["tune"]
    0.1
    """
    try:
        shares = dict(zip(SPLITS, (float(s.strip(" %")) for s in text.split(",")), strict=True))
    except ValueError:
        shares = {}
    if not shares or min(shares.values()) <= 0 or round(sum(shares.values()), 6) not in (1, 100):
        raise UsageError(
            f"--split takes four positive shares that add up to 100, for {', '.join(SPLITS)}, "
            f"such as 70,4,8,18; got {text!r}."
        )
    return shares


def deal(
    data: LabelledImages, *, shares: Mapping[str, float], seed: int, long_tail: float = 1
) -> dict[str, Ints]:
    """The positions of each split. `long_tail` thins the train split alone."""
    parts = split_by_group(
        data.units, [str(each) for each in data.labels], shares=shares, seed=seed
    )
    if len(parts["train"]) < _MIN_TRAIN or not all(len(part) for part in parts.values()):
        sizes = ", ".join(f"{name} {len(part)}" for name, part in parts.items())
        raise DatasetError(
            f"{len(set(data.units))} {data.unit}s are too few to split ({sizes}). "
            "Add data, or change --split."
        )
    if long_tail > 1:
        train = parts["train"]
        parts["train"] = train[_thin(data.labels[train], ratio=long_tail, seed=seed)]
    return parts


def long_tail_sizes(*, largest: int, classes: int, ratio: float) -> list[int]:
    """
    >>> long_tail_sizes(largest=500, classes=6, ratio=50)
    [500, 229, 105, 48, 22, 10]
    """
    return [max(round(largest * ratio ** (-i / (classes - 1))), 1) for i in range(classes)]


def _thin(labels: Ints, *, ratio: float, seed: int) -> Ints:
    counts = np.bincount(labels)
    sizes = long_tail_sizes(largest=int(counts.max()), classes=len(counts), ratio=ratio)
    rng = np.random.default_rng(seed)
    by_size = zip(np.argsort(-counts, kind="stable"), sizes, strict=True)
    kept = [rng.permutation(np.flatnonzero(labels == label))[:size] for label, size in by_size]
    return np.sort(np.concatenate(kept))

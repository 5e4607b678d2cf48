"""The four splits of a training set."""

from collections.abc import Mapping, Sequence

import numpy as np

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits, split_by_group
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import DatasetError, UsageError

SPLITS = ("train", "plugin", "tune", "calibration")
_MIN_TRAIN = 8


def named_shares(split: Sequence[float]) -> dict[str, float]:
    """
    >>> named_shares([0.6, 0.1, 0.1, 0.2])["tune"]
    0.1
    """
    if len(split) != len(SPLITS) or min(split) <= 0 or round(sum(split), 6) not in (1, 100):
        raise UsageError(
            f"--split takes four positive shares that add up to 100, for {', '.join(SPLITS)}, "
            f"such as 70,4,8,18; got {','.join(f'{share:g}' for share in split)}."
        )
    return dict(zip(SPLITS, split, strict=True))


def draw_splits(
    data: LabelledImages, shares: Mapping[str, float], *, seed: int, long_tail: float = 1
) -> Splits:
    """`long_tail` thins the train split alone, to that imbalance."""
    fix = "Add data, or change --split."
    splits = Splits.draw(data, shares, seed=seed, least={"train": _MIN_TRAIN}, fix=fix)
    if long_tail > 1:
        kept = splits.positions["train"][_thin(splits.train.labels, ratio=long_tail, seed=seed)]
        splits = Splits(data, {**splits.positions, "train": kept})
    if absent := [name for i, name in enumerate(data.classes) if i not in splits.train.labels]:
        raise DatasetError(
            f"No image of {', '.join(absent)} is left to train on. Add some, or use --exclude."
        )
    return splits


def always_in_train(splits: Splits, count: int, *, seed: int) -> Pixels:
    """Up to `count` training images, from the groups that larger shares would take last."""
    data = splits.data
    shares = {"last": count, "rest": max(len(set(data.units)) - count, 0)}
    last = split_by_group(data.units, list(map(str, data.labels)), shares=shares, seed=seed)["last"]
    kept = data.subset(np.intersect1d(last, splits.positions["train"]))
    return kept.pixels(np.argsort(np.array(kept.digests))[:count])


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

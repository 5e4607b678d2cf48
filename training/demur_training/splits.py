"""The four splits of a training set."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from demur.certify.split_choice import Shares
from demur.datasets.exports import is_selected
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits, refuse_small, split_by_group
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import DatasetError, UsageError

SPLITS = ("train", "plugin", "tune", "calibration")
USUAL_SPLIT = (70, 4, 8, 18)
_MIN_TRAIN = 8
# Calibration's share, in percent. Past the last, too little is left to train on.
_CALIBRATION = range(20, 55, 5)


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


def wider_shares(shares: Shares) -> list[dict[str, float]]:
    """Shares in percent that move ever more images from train to calibration."""
    whole = sum(shares.values())
    plugin, tune = (min(max(round(100 * shares[n] / whole), 1), 10) for n in ("plugin", "tune"))
    return [named_shares([100 - plugin - tune - n, plugin, tune, n]) for n in _CALIBRATION]


def flag_for(shares: Shares) -> str:
    return f"--split {','.join(f'{share:g}' for share in shares.values())}"


def draw_splits(
    data: LabelledImages,
    shares: Shares,
    *,
    seed: int,
    long_tail: float = 1,
    classes: Sequence[str] | None = None,
) -> Splits:
    """`long_tail` thins the train split alone, to that imbalance.

    `classes` are the model's. Images of none of them are kept only in calibration.
    """
    classes, least = classes or data.classes, {"train": _MIN_TRAIN}
    fix = "Add data, or change --split."
    parts = {**Splits.draw(data, shares, seed=seed, least=least, fix=fix).positions}
    parts |= {n: parts[n][data.labels[parts[n]] < len(classes)] for n in SPLITS[:-1]}
    refuse_small(parts, least, units=f"{len(set(data.units))} {data.unit}s", fix=fix)
    if long_tail > 1:
        train = parts["train"]
        parts["train"] = train[_thin(data.labels[train], ratio=long_tail, seed=seed)]
    trained = data.labels[parts["train"]]
    if absent := [name for i, name in enumerate(classes) if i not in trained]:
        raise DatasetError(
            f"No image of {', '.join(absent)} is left to train on. Add some, or use --exclude."
        )
    return Splits(data, parts, classes)


def unused(splits: Splits) -> Counter[str]:
    """Counts the images that are in no split, by the reason."""
    data, classes = splits.data, len(splits.train.classes)
    rows = np.setdiff1d(np.arange(len(data)), np.concatenate([*splits.positions.values()]))
    return Counter(
        "images labelled other, which only calibration uses"
        if data.labels[row] >= classes
        else "referred images of groups outside the train split"
        if is_selected(data.names[row])
        else "images thinned out by --long-tail"
        for row in rows.tolist()
    )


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

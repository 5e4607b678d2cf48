"""The data of each entry, decoded once."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.comparison.plan import LEFT_OUT, SIZE, THINNED, WRONG_LABELS, Entry
from demur.datasets import class_names, decode_all, find_images, read_dataset
from demur.datasets.labelled import LabelledImages
from demur.datasets.loading import load_images
from demur.datasets.splits import Splits
from demur.schema.arrays import Pixels
from demur.schema.manifest import Preprocessing
from demur_training.splits import draw_splits, named_shares

PREPROCESSING = Preprocessing(size=SIZE)


@dataclass(frozen=True)
class Experiment:
    splits: Splits
    test: LabelledImages
    foreign: dict[str, Pixels]


def load_experiment(entry: Entry, folder: Path) -> Experiment:
    """Every seed gets the same splits."""
    long_tail = entry.change == "long-tail"
    data, test, foreign = _decode(folder, () if long_tail else LEFT_OUT)
    shares = named_shares([70, 4, 8, 18])
    splits = draw_splits(data, shares, seed=0, long_tail=50 if long_tail else 1)
    rng = np.random.default_rng(0)
    if entry.change == "thinned":
        train = splits.positions["train"]
        rare = train[data.labels[train] == data.classes.index(THINNED)]
        kept = np.setdiff1d(train, rng.permutation(rare)[len(rare) // 10 :])
        splits = Splits(data, {**splits.positions, "train": kept})
    if entry.change == "noisy":
        classes = len(data.classes)
        step = rng.integers(1, classes, len(data)) * (rng.random(len(data)) < WRONG_LABELS)
        splits = replace(splits, data=replace(data, labels=(data.labels + step) % classes))
    return Experiment(splits, test, foreign)


@cache
def _decode(
    folder: Path, left_out: tuple[str, ...]
) -> tuple[LabelledImages, LabelledImages, dict[str, Pixels]]:
    train, test = (read_dataset(folder / "blood" / part) for part in ("train", "test"))
    known = [[each for each in part if each.label not in left_out] for part in (train, test)]
    classes = class_names(known[0])
    data, held = (load_images(part, classes, PREPROCESSING) for part in known)
    sources = {
        "new classes": [each.image for each in test if each.label in left_out],
        "other lab": find_images([folder / "blood/other-lab"]),
        "photos": find_images([folder / "photos/test"]),
    }
    foreign = {name: decode_all(each, PREPROCESSING) for name, each in sources.items() if left_out}
    return data, held, foreign

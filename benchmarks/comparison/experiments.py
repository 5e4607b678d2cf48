"""The data of each experiment, decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.comparison.plan import CRITICAL, FASHION_IMAGES, LEFT_OUT, SEED, SIZE
from benchmarks.corruptions import CORRUPTIONS
from demur.datasets import (
    Example,
    class_names,
    decode_all,
    find_images,
    read_dataset,
)
from demur.datasets.labelled import LabelledImages
from demur.datasets.loading import load_images
from demur.images import read_pixels
from demur.schema.arrays import Pixels
from demur.schema.manifest import Policy, Preprocessing
from demur_training.recipe import Augmentation

PREPROCESSING = Preprocessing(size=SIZE)


@dataclass(frozen=True)
class Experiment:
    train: LabelledImages
    test: LabelledImages
    augment: Augmentation
    policy: Policy = field(default_factory=Policy)
    long_tail: float = 1
    foreign: dict[str, Pixels] = field(default_factory=dict)


@cache
def load_experiment(name: str, data: Path) -> Experiment:
    if name == "signs":
        train, test = read_dataset(data / "signs/train.csv"), read_dataset(data / "signs/test")
        return Experiment(*_decode(train, test), "upright")
    if name == "fashion":
        from mlxtend.data import mnist_data

        train = read_dataset(data / "fashion.npz", parts=["train"])[:FASHION_IMAGES]
        test = read_dataset(data / "fashion.npz", parts=["test"])
        digits = list(mnist_data()[0].astype(np.uint8).reshape(-1, 28, 28))
        foreign = {"digits": decode_all(digits, PREPROCESSING)}
        return Experiment(*_decode(train, test), "upright", foreign=foreign)
    train, test = read_dataset(data / "blood/train"), read_dataset(data / "blood/test")
    if name == "long-tail":
        return Experiment(*_decode(train, test), "flips", long_tail=50)
    known = [example for example in test if example.label not in LEFT_OUT]
    return Experiment(
        *_decode([example for example in train if example.label not in LEFT_OUT], known),
        "flips",
        policy=Policy(critical=(CRITICAL,), critical_risk=0.05),
        foreign={
            "left-out": decode_all([e.source for e in test if e.label in LEFT_OUT], PREPROCESSING),
            "corruptions": _corrupted(known),
            "other-lab": decode_all(find_images([data / "blood/other-lab"]), PREPROCESSING),
            "photos": decode_all(find_images([data / "photos/test"]), PREPROCESSING),
        },
    )


def _decode(*parts: Sequence[Example]) -> list[LabelledImages]:
    classes = class_names(parts[0])
    return [load_images(part, classes, PREPROCESSING) for part in parts]


def _corrupted(examples: Sequence[Example]) -> Pixels:
    """Each image once, the kinds taking turns."""
    rng, kinds = np.random.default_rng(SEED), list(CORRUPTIONS.values())
    pictures = (kinds[i % len(kinds)](Image.open(e.source), rng) for i, e in enumerate(examples))
    return np.stack([read_pixels(picture, PREPROCESSING) for picture in pictures])

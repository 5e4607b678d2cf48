"""Reads each data set through the int8 backbone once, and keeps the features."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from benchmarks.corruptions import CORRUPTIONS
from demur.datasets import Example, class_names, read_dataset
from demur.datasets.headings import Columns
from demur.datasets.labelled import LabelledImages
from demur.datasets.loading import load_images, read_unlabelled
from demur.progress import SILENT
from demur.schema.manifest import Preprocessing
from demur_training.export.backbone import export_backbone
from demur_training.model.pretrained import load_pretrained
from demur_training.recipe import Recipe

BACKBONE = "dinov2-small"
_FOREIGN = 200


class Images(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    """The classes' names."""
    groups: np.ndarray

    def where(self, chosen: np.ndarray) -> "Images":
        return Images(*(each[chosen] for each in self))


class DataSet(NamedTuple):
    sets: dict[str, Images]
    """`train` and `test`, any `outliers` to train with, and the foreign sets."""
    widths: Sequence[int]
    """Of the backbone's stages."""


def _photos(data: Path) -> dict[str, list[Example]]:
    train, test = (read_unlabelled(data / "photos" / part) for part in ("train", "test"))
    return {"outliers": train[::2], "photos": test}


def _skin(data: Path) -> dict[str, list[Example]]:
    columns = Columns(path="image_id", label="dx", group="lesion_id")
    train, test = (
        read_dataset(data / f"skin/{part}.csv", columns=columns, images=data / "skin/images")
        for part in ("train", "test")
    )
    rng, cells = np.random.default_rng(0), read_unlabelled(data / "blood/test")
    spoilt = [
        replace(each, image=np.asarray(corrupt(Image.open(each.image).convert("RGB"), rng)))
        for each, corrupt in zip(test[:: len(test) // _FOREIGN], cycle(CORRUPTIONS.values()))
    ]
    foreign = {"spoilt": spoilt, "blood cells": cells[:: len(cells) // _FOREIGN]}
    return {"train": train, "test": test, **foreign, **_photos(data)}


def _solar(data: Path) -> dict[str, list[Example]]:
    train, test = (read_dataset(data / f"solar/{part}.csv") for part in ("train", "test"))
    return {"train": train, "test": test, "outliers": _photos(data)["outliers"]}


def _signs(data: Path) -> dict[str, list[Example]]:
    train, test = read_dataset(data / "signs/train.csv"), read_dataset(data / "signs/test")
    return {"train": train[::3], "test": test[::2], "outliers": _photos(data)["outliers"]}


def _blood(data: Path) -> dict[str, list[Example]]:
    train, test = (read_dataset(data / "blood" / part) for part in ("train", "test"))
    other = read_unlabelled(data / "blood/other-lab")
    return {"train": train[::4], "test": test, "other lab": other, **_photos(data)}


SOURCES = {
    "skin": (_skin, (154, 196), 12, "centre"),
    "solar": (_solar, (154, 154), 12, "whole"),
    "signs": (_signs, (84, 84), 6, "centre"),
    "blood": (_blood, (112, 112), 12, "whole"),
}
"""Each data set's images, then the size, depth and pooling with which they are read."""


def read_features(name: str, data: Path) -> dict[str, np.ndarray]:
    """The arrays that `as_data_set` takes."""
    find, shape, depth, pooling = SOURCES[name]
    preprocessing = Preprocessing.for_shape(shape)
    sets: dict[str, LabelledImages] = {
        part: load_images(examples, class_names(examples), preprocessing)
        for part, examples in find(data).items()
    }
    backbone = load_pretrained(
        Recipe(methods=(), backbone=BACKBONE, shape=shape, epochs=0, depth=depth, pooling=pooling)
    )
    samples = sets["train"].pixels(np.argsort(np.array(sets["train"].digests))[:64])
    read = export_backbone(
        backbone, samples, cache=None, device=torch.device("cpu"), progress=SILENT
    ).readers["int8"]
    arrays = {"widths": np.array(backbone.widths)}
    for part, images in sets.items():
        arrays[f"{part}/features"] = np.concatenate([*map(read, images.batches())])
        arrays[f"{part}/labels"] = np.array(images.classes)[images.labels]
        # Numbers in place of names, so that no split depends on where the images are kept.
        arrays[f"{part}/groups"] = np.unique(images.units, return_inverse=True)[1]
    return arrays


def as_data_set(arrays: dict[str, np.ndarray]) -> DataSet:
    parts = [name.removesuffix("/features") for name in arrays if name.endswith("/features")]
    sets = {part: Images(*(arrays[f"{part}/{each}"] for each in Images._fields)) for part in parts}
    return DataSet(sets, arrays["widths"].tolist())

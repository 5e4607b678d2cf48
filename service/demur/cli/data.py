"""Labelled data as the commands read it, and the record of how it was split."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from demur.bundle.seen import Seen
from demur.cli.options import Part
from demur.cli.output import progress, say, warn
from demur.cli.tables import csv_writer
from demur.datasets import (
    Columns,
    Example,
    decode_dataset,
    find_images,
    label_indices,
    read_dataset,
)
from demur.datasets.labelled import LabelledImages
from demur.schema.arrays import Ints
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Preprocessing

UNLABELLED = "unlabelled"
_NAMES_SHOWN = 5


def read_examples(
    data: Path, *, columns: Columns, part: Part | None, usual_part: Part
) -> list[Example]:
    if part and (data.is_dir() or data.suffix.casefold() != ".npz"):
        raise UsageError("Only a MedMNIST .npz has parts. Name one, or drop --part.")
    return read_dataset(data, columns=columns, parts=[part or usual_part])


def read_unlabelled(folder: Path) -> list[Example]:
    """Foreign images, as examples of the one class `UNLABELLED`."""
    return [Example(str(path), path, UNLABELLED) for path in find_images([folder])]


def load_labelled(
    examples: Sequence[Example],
    classes: Sequence[str],
    preprocessing: Preprocessing,
    *,
    cache_dir: Path | None = None,
) -> LabelledImages:
    """Decode the examples, drop the repeats, and say what was dropped."""
    label_indices(examples, classes)  # An unknown class is refused before the long wait.
    with progress("Reading images", len(examples)) as advance:
        decoded = decode_dataset(examples, preprocessing, cache_dir=cache_dir, on_progress=advance)
    if decoded.duplicates:
        say(f"Exact copies of other images, dropped: {decoded.duplicates:,}.")
    if decoded.conflicts:
        warn(
            f"Dropped {len(decoded.conflicts):,} images that are identical but have different "
            f"labels: {_some_of(decoded.conflicts)}."
        )
    if not decoded.examples:
        raise DatasetError("No image is left. Give each image one label.")
    return LabelledImages.of(decoded, classes)


def refuse_seen(seen: Seen, data: LabelledImages, *, model: str, fix: str) -> None:
    if not (matches := seen.matches(data)).any():
        return
    names = [name for name, match in zip(data.names, matches, strict=True) if match]
    cause = f"{model} was fitted or tuned on {len(names):,} of these {len(data):,} images"
    if data.groups:
        cause += ", or on others of their groups"
        fix += " If a group only shares its id with one that was seen, rename it."
    raise DatasetError(f"{cause}: {_some_of(names)}. {fix}")


def refuse_known_outliers(outliers: LabelledImages, data: LabelledImages) -> None:
    """One in the calibration split would be tuned on, which voids the certificate."""
    known = set(data.digests)
    pairs = zip(outliers.names, outliers.digests, strict=True)
    if names := sorted(name for name, digest in pairs if digest in known):
        raise DatasetError(
            f"{len(names):,} of the outliers are also in the labelled data: {_some_of(names)}. "
            "An image cannot be both known and foreign. Remove them from one of the two."
        )


def _some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def beside(out: Path, suffix: str) -> Path:
    """The file `<out><suffix>`, also where `out` is given as `.` or `..`."""
    folder = Path(os.path.normpath(out.absolute()))
    return folder.with_name(folder.name + suffix)


def write_splits(out: Path, data: LabelledImages, parts: Mapping[str, Ints]) -> None:
    """Write `<out>.splits.csv`. `parts` holds each split's positions in `data`.

    It lies beside the bundle, not in it, because file names can identify people.
    """
    record = beside(out, ".splits.csv")
    record.parent.mkdir(parents=True, exist_ok=True)
    split_of = {row: name for name, rows in parts.items() for row in rows.tolist()}
    with record.open("w", encoding="utf-8") as file:
        write = csv_writer(file)
        write(["path", "label", "group", "split"])
        for row, split in sorted(split_of.items()):
            label = data.classes[data.labels[row]]
            write([data.names[row], label, data.groups[row] if data.groups else "", split])

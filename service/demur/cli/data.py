"""Labelled data as the commands read it, and the record of how it was split."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from demur.cli.output import progress, say, warn
from demur.cli.tables import csv_writer
from demur.datasets import Example, decode_dataset, label_indices
from demur.datasets.labelled import LabelledImages
from demur.schema.arrays import Ints
from demur.schema.errors import DatasetError
from demur.schema.manifest import Preprocessing

_NAMES_SHOWN = 5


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
        say(f"Dropped {decoded.duplicates:,} exact copies of other images.")
    if decoded.conflicts:
        warn(
            f"Dropped {len(decoded.conflicts):,} images that are identical but have different "
            f"labels: {some_of(decoded.conflicts)}."
        )
    if not decoded.examples:
        raise DatasetError("No image is left. Give each image one label.")
    return LabelledImages.of(decoded, classes)


def some_of(names: Sequence[str]) -> str:
    """
    >>> some_of("abcdefg")
    "'a', 'b', 'c', 'd', 'e' and 2 more"
    """
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def write_splits(out: Path, data: LabelledImages, parts: Mapping[str, Ints]) -> None:
    """Write `<out>.splits.csv`. `parts` holds each split's positions in `data`.

    It lies beside the bundle, not in it, because file names can identify people.
    """
    folder = Path(os.path.normpath(out.absolute()))
    folder.parent.mkdir(parents=True, exist_ok=True)
    split_of = {row: name for name, rows in parts.items() for row in rows.tolist()}
    with folder.with_name(f"{folder.name}.splits.csv").open("w", encoding="utf-8") as file:
        write = csv_writer(file)
        write(["path", "label", "group", "split"])
        for row, split in sorted(split_of.items()):
            label = data.classes[data.labels[row]]
            write([data.names[row], label, data.groups[row] if data.groups else "", split])

"""Hands each kind of data set to its reader."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from demur.datasets.examples import Example
from demur.datasets.folders import read_class_folders, table_in
from demur.datasets.headings import Columns
from demur.datasets.likely_mistakes import label_warnings
from demur.datasets.masks import without_masks
from demur.datasets.medmnist import read_medmnist
from demur.datasets.suspected_groups import check_names
from demur.datasets.table import read_table
from demur.datasets.table_files import SUFFIXES
from demur.datasets.tool_exports import WHAT_WORKS
from demur.datasets.unlabelled import without_unlabelled
from demur.progress import SILENT, Progress
from demur.schema.errors import DatasetError, UsageError

Part: TypeAlias = Literal["train", "val", "test"]
_USUAL_COLUMNS = Columns()


def read_dataset(
    path: str | os.PathLike[str],
    *,
    columns: Columns = _USUAL_COLUMNS,
    images: str | os.PathLike[str] | None = None,
    parts: Sequence[str] = ("train", "val"),
    part: Part | None = None,
    progress: Progress = SILENT,
) -> list[Example]:
    """List class folders, a table or a MedMNIST `.npz`, in a stable order. No image is decoded.

    A table keeps its rows' order. `columns` belongs to it, and so does `images`, a folder in which
    to search for its files. `parts` chooses among an `.npz`'s train, val and test arrays, and
    `part`, which is the user's own choice, overrides it.
    """
    path = Path(path)
    suffix = path.suffix.casefold()
    if part and (path.is_dir() or suffix != ".npz"):
        raise UsageError("Only a MedMNIST .npz has parts. Name one, or drop --part.")
    parts = [part] if part else parts
    if images and not Path(images).is_dir():
        raise UsageError(f"--images takes a folder, and {str(images)!r} is not one.")
    try:
        path.stat()
        if table := table_of(path, is_wanted=bool(images) or columns.names_any):
            folder = Path(images) if images else None
            listed = read_table(table, columns, images=folder, progress=progress)
            examples = without_masks(listed, progress)
        elif not path.is_dir() and suffix == ".xml":
            raise DatasetError(f"demur reads no XML, such as CVAT's or Pascal VOC's. {WHAT_WORKS}")
        elif not path.is_dir() and suffix != ".npz":
            raise DatasetError(
                f"{str(path)!r} is not a folder of class folders, a .csv, a .jsonl or a MedMNIST "
                '.npz. Unpack an archive, or save a spreadsheet as "CSV UTF-8".'
            )
        elif columns.names_any:
            raise UsageError(f"{str(path)!r} has no columns. Name a CSV, or drop the option.")
        elif images:
            raise UsageError(f"--images says where a table's files are, and {str(path)!r} is none.")
        elif path.is_dir():
            examples = read_class_folders(path, progress)
        else:
            return read_medmnist(path, parts)
    except OSError as error:
        raise DatasetError(
            f"Cannot read {str(path)!r}: {error.strerror}. Check the path and the file."
        ) from error
    examples = without_unlabelled(examples, progress)
    for warning in label_warnings(examples):
        progress.warn(warning)
    if not columns.independent:
        check_names(examples)
    return examples


def table_of(path: Path, *, is_wanted: bool) -> Path | None:
    """The table that `path` is, or that stands for it. `is_wanted` prefers one to class folders."""
    if path.is_dir():
        return table_in(path, is_wanted=is_wanted)
    return path if path.is_file() and path.suffix.casefold() in SUFFIXES else None

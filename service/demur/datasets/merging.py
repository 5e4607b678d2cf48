"""Several data sets as one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from demur.datasets.examples import Example, class_names, loosely, one_error, visibly
from demur.datasets.exports import is_export_header
from demur.datasets.file_finder import PathFinder
from demur.datasets.headings import Columns, heading_key
from demur.datasets.reading import Part, read_dataset, table_of
from demur.datasets.table import respellings
from demur.datasets.table_files import read_cells
from demur.progress import Progress
from demur.schema.errors import DatasetError, UsageError
from demur.text import some_of

_ROLES = ("path", "label", "group")


def read_datasets(
    paths: Sequence[str | os.PathLike[str]],
    *,
    columns: Columns,
    images: str | os.PathLike[str] | None,
    parts: Sequence[str],
    part: Part | None,
    progress: Progress,
) -> list[Example]:
    """Each option holds for the data sets that it fits. Classes and groups are matched by name."""
    if part and not any(Path(path).suffix.casefold() == ".npz" for path in paths):
        raise UsageError("Only a MedMNIST .npz has parts. Name one, or drop --part.")
    merged: list[Example] = []
    unused = {role: name for role in _ROLES if (name := getattr(columns, role))}
    for path in map(Path, paths):
        own, folder = Columns(independent=columns.independent), None
        chosen = part if path.suffix.casefold() == ".npz" else None
        try:
            if table := table_of(path, is_wanted=False):
                own, is_in_place = _suiting(table, columns)
                folder = None if is_in_place else images
            found = read_dataset(
                path, columns=own, images=folder, parts=parts, part=chosen, progress=progress
            )
        except DatasetError as error:
            raise DatasetError(f"In {str(path)!r}: {error}") from error
        unused = {role: name for role, name in unused.items() if not getattr(own, role)}
        known = set(class_names(merged))
        if merged and (new := [name for name in class_names(found) if name not in known]):
            progress.note(f"{str(path)!r} adds the labels {some_of(new)}.")
        root = Path(folder or (table.parent if table else path))
        blank = dict.fromkeys((*columns.other, *columns.sites), "")
        merged += [
            replace(each, name=(root / each.name).as_posix(), values={**blank, **each.values})
            for each in found
        ]
    for role, name in unused.items():
        raise UsageError(f"--{role}-column names {name!r}, and none of the data sets has it.")
    problems = respellings("labels", (e.label for e in merged if len(e.label) > 1), loosely)
    for name in columns.sites:
        problems += respellings(f"{name} values", (e.values[name] for e in merged), visibly)
    if problems:
        raise one_error("The data sets spell names differently:", problems)
    return merged


def _suiting(table: Path, columns: Columns) -> tuple[Columns, bool]:
    """The named columns that a table has, and whether its paths lead to files without --images."""
    cells = read_cells(table, roles_in=lambda row: _within(row, columns).count_needed(row))
    own = _within(cells.header, columns)
    try:
        PathFinder(table.parent).true_name(cells.column(own.places(cells.header)["path"])[0])
    except (DatasetError, LookupError):
        return own, False
    return own, True


def _within(header: list[str], columns: Columns) -> Columns:
    keys = set(map(heading_key, header))

    def present(name: str | None) -> str | None:
        return name if name and heading_key(name.split(",")[0]) in keys else None

    return replace(
        columns,
        path=present(columns.path),
        label=present(columns.label),
        group=present(columns.group),
        sites=tuple(name for name in columns.sites if present(name) or is_export_header(header)),
    )

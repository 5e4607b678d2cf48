"""A CSV file of paths, labels and groups, as people and spreadsheets save it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from demur.datasets.examples import Example, composed, listing, loosely
from demur.datasets.file_finder import FolderSearch, PathFinder
from demur.schema.errors import DatasetError

_SEPARATORS = ",;\t|"
_HEADER_ROWS = 50
# The first of each wins. Failing that, exactly one of the others may be present.
_HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname"),
    "group": ("group", "groupid", "patient", "patientid"),
}


@dataclass(frozen=True)
class Columns:
    """The headings of a CSV's columns, where they are not the usual ones."""

    path: str | None = None
    label: str | None = None
    group: str | None = None
    other: tuple[str, ...] = ()
    """Further columns, whose cells become each example's `values`."""


def read_table(file: Path, columns: Columns, *, images: Path | None = None) -> list[Example]:
    """Return the rows in order. Paths count from the file's folder, or are sought in `images`."""
    header, below = _find_header(_read_text(file), columns)
    rows = [row for row in below if row[1] != header]  # Joined files repeat the header.
    places = _places(header, columns)
    group = places.get("group")
    if group is not None and not (columns.group or any(_cell(row, group) for _, row in rows)):
        del places["group"]  # A template's column that nobody filled in.
    others = {name: _place_of_other(header, name) for name in columns.other}
    root = images or file.parent
    finder = FolderSearch(root) if images else PathFinder(root)
    examples, problems = [], []
    for line, cells in rows:
        values = {role: _cell(cells, place) for role, place in places.items()}
        try:
            _check_row(values, surplus=cells[len(header) :])
            name = finder.true_name(values["path"])
        except DatasetError as error:
            problems.append(f"line {line}: {error}")
        else:
            more = {heading: _cell(cells, place) for heading, place in others.items()}
            examples.append(Example(name, root / name, values["label"], values.get("group"), more))
    # Labels such as a and A may be two classes, and group ids such as 01 and 1 two groups.
    labels = (example.label for example in examples if not re.fullmatch(r"\D", example.label))
    problems += _respellings("labels", labels, loosely)
    problems += _respellings("groups", (example.group or "" for example in examples), str.casefold)
    for name in others:
        cells = [example.values[name] for example in examples]
        problems += _respellings(f"{name} values", cells, str.casefold)
    if problems:
        raise listing(f"Fix or remove these rows of {str(file)!r}:", problems)
    if not examples:
        raise DatasetError(f"{str(file)!r} has no rows below its header. Add one for each image.")
    return examples


def read_labels(file: Path, *, key: str) -> list[tuple[int, str, str]]:
    """Return each row's line, its cell in the column `key`, and its label, which may be empty."""
    text, columns = _read_text(file), Columns(path=key)
    try:
        header, below = _find_header(text, columns)
        places = _places(header, columns)
    except DatasetError as error:
        raise DatasetError(
            f"{str(file)!r} needs one column headed {key} and one headed label. Restore its header."
        ) from error
    return [
        (line, _cell(cells, places["path"]), _cell(cells, places["label"]))
        for line, cells in below
        if cells != header
    ]


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DatasetError(
            f'{str(file)!r} is not UTF-8 text (line {line}). Save it as "CSV UTF-8".'
        ) from error


def _rows(
    text: str, separator: str, *, skip: int = 0, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the line it starts on."""
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for row in reader:
            cells = [composed(cell.strip().lstrip("\ufeff")) for cell in row]
            if any(cells):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DatasetError(
            f"The CSV cannot be read from line {line} on ({error}). Look for an unclosed quote, "
            "or for text after a closing one."
        ) from error


def _find_header(text: str, columns: Columns) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """Find the header, which is the first row that names both columns, and so the separator."""
    candidates = []
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(text, separator), _HEADER_ROWS):
            found = [role for role in ("path", "label") if _matches(cells, role, columns)]
            if len(found) == 2:
                # Strictly, or a stray quote would swallow the rows after it.
                return cells, _rows(text, separator, skip=line - 1, strict=True)
            candidates.append((len(found), sum(map(bool, cells)), -line, cells))
    if not candidates:
        raise DatasetError("The CSV is empty. It needs the header path,label and a row an image.")
    likeliest = max(candidates)[-1]
    raise _missing(
        [r for r in ("path", "label") if not _matches(likeliest, r, columns)], likeliest, columns
    )


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    places = {}
    for role in _HEADINGS:
        matches = _matches(header, role, columns)
        if len(matches) > 1:
            raise DatasetError(
                f"The CSV has several {role} columns: {_quoted(header[i] for i in matches)}. "
                f"Give them different headings, and choose one with --{role}-column."
            )
        if matches:
            places[role] = matches[0]
        elif getattr(columns, role):
            raise _missing([role], header, columns)
    return places


def _place_of_other(header: list[str], name: str) -> int:
    matches = [i for i, cell in enumerate(header) if _heading_key(cell) == _heading_key(name)]
    if len(matches) != 1:
        raise DatasetError(
            f"The CSV has {'several columns' if matches else 'no column'} {name!r}. Its header is "
            f"{_quoted(header)[:500]}."
        )
    return matches[0]


def _matches(cells: list[str], role: str, columns: Columns) -> list[int]:
    keys = [_heading_key(cell) for cell in cells]
    chosen = getattr(columns, role)
    best, *others = (_heading_key(chosen),) if chosen else _HEADINGS[role]
    wanted = [best] if best in keys else others
    return [place for place, key in enumerate(keys) if key in wanted]


def _heading_key(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", composed(heading).casefold())


def _missing(roles: list[str], header: list[str], columns: Columns) -> DatasetError:
    return DatasetError(
        f"The CSV has no column {' or '.join(repr(getattr(columns, r) or r) for r in roles)}. "
        f"Its header seems to be {_quoted(header)[:500]}. Add a header such as path,label,group "
        f"or pass {' and '.join(f'--{role}-column' for role in roles)}."
    )


def _check_row(values: dict[str, str], *, surplus: list[str]) -> None:
    if any(surplus):
        raise DatasetError("more cells than the header; put quotes around a cell with a separator")
    if empty := [role for role, value in values.items() if not value]:
        raise DatasetError(f"no {' and no '.join(empty)}")
    for role, value in values.items():
        if re.search(r"[\x00-\x1f]", value):
            raise DatasetError(
                f"the {role} {value[:60]!r} holds a line break or a control character; look for "
                "an unclosed quote"
            )
        if re.fullmatch(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!)|\d[.,]\d+E\+\d\d", value):
            raise DatasetError(f"the {role} {value!r} was lost by a spreadsheet; store it as text")


def _respellings(what: str, names: Iterable[str], key: Callable[[str], str]) -> list[str]:
    spellings = defaultdict(set)
    for name in set(names):
        spellings[key(name)].add(name)
    return sorted(
        f"the {what} {_quoted(sorted(same))} may be one or several; use one spelling, or names "
        "that differ more"
        for same in spellings.values()
        if len(same) > 1
    )


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))

"""A CSV or JSON file as a header and rows of text, however people and programs save it."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from demur.datasets.examples import composed
from demur.datasets.tool_exports import as_records
from demur.schema.errors import DatasetError

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_SUFFIXES)
_SEPARATORS = ",;\t|"
_HEADER_ROWS = 50
_MAX_KEYS = 2000
_JSON_FORM = 'Write one object a line, such as {"file_name": "1.png", "label": "cat"}.'
# How a writer keeps a spreadsheet from reading text as a number, or as a formula.
_GUARDED = re.compile(r"""="([^"]*)"|'([=+@-].*)""", re.DOTALL)


class Nested(str):
    """A JSON list or object, which is not one value."""


class Table(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Each row's line in the file, and its cells: at least as many as the header has."""
    row_name: str = "line"
    """What the rows' numbers count."""

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]


def read_cells(file: Path, *, roles_in: Callable[[list[str]], int]) -> Table:
    """`roles_in` counts the two needed headings in a row. Without both, the best row is taken."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        kind = "UTF-8" if file.suffix.casefold() in _JSON_SUFFIXES else '"CSV UTF-8"'
        raise DatasetError(
            f"{str(file)!r} is not UTF-8 text (line {line}). Save it as {kind}."
        ) from error
    if file.suffix.casefold() in _JSON_SUFFIXES:
        return _from_json(text)
    separator, line, header = _find_header(text, roles_in)
    # Strictly, or a stray quote would swallow the rows after it.
    below = _rows(text, separator, skip=line - 1, strict=True)
    rows = [(n, cells + [""] * (len(header) - len(cells))) for n, cells in below]
    return Table(header, [row for row in rows if row[1] != header])  # Joined files repeat it.


def _find_header(text: str, roles_in: Callable[[list[str]], int]) -> tuple[str, int, list[str]]:
    """The header is the first row that names both columns, and so gives the separator."""
    candidates = []
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(text, separator), _HEADER_ROWS):
            if (found := roles_in(cells)) == 2:
                return separator, line, cells
            candidates.append((found, sum(map(bool, cells)), -line, separator, cells))
    if not candidates:
        raise DatasetError("The CSV is empty. It needs the header path,label and a row an image.")
    _, _, line, separator, cells = max(candidates)
    return separator, -line, cells


def _rows(
    text: str, separator: str, *, skip: int = 0, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the line it starts on."""
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for row in reader:
            cells = [_plain(cell) for cell in row]
            if any(cells):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DatasetError(
            f"The CSV cannot be read from line {line} on ({error}). Look for an unclosed quote, "
            "or for text after a closing one."
        ) from error


def _plain(cell: str) -> str:
    cell = composed(cell.strip().lstrip("\ufeff"))
    return guarded[1] or guarded[2] or "" if (guarded := _GUARDED.fullmatch(cell)) else cell


def _from_json(text: str) -> Table:
    """One object a line, one list of objects, or a labelling tool's export."""
    if not text.strip():
        raise DatasetError(f"The JSON is empty. {_JSON_FORM}")
    is_list = text.lstrip().startswith("[")
    if is_lines := not is_list and bool(re.search(r"}\s*\n[\s\ufeff]*{", text)):
        lines = ((n, line.lstrip("\ufeff")) for n, line in enumerate(text.split("\n"), 1))
        entries = [(n, _parse(line, line=n)) for n, line in lines if line.strip()]
    else:
        whole = _parse(text, line=1)
        entries = list(enumerate(whole if is_list else [whole], 1))
    for line, entry in entries:
        if not isinstance(entry, dict):
            raise DatasetError(f"Entry {line} of the JSON is not an object. {_JSON_FORM}")
    records = as_records(entries)
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if len(header) > _MAX_KEYS or not header:
        raise DatasetError(f"The JSON has {len(header):,} different keys. {_JSON_FORM}")
    rows = [(n, [_text(each.get(key)) for key in header]) for n, each in records]
    return Table(header, rows, "line" if is_lines else "entry")


def _parse(text: str, *, line: int) -> Any:
    def each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return record

    try:  # Numbers stay as they were written.
        return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=each_key_once)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", error)
        raise DatasetError(
            f"The JSON cannot be read from line {line} on ({cause}). Look there for a comment, a "
            "stray comma or text that is cut short, or export it again."
        ) from error


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:  # One choice, from a tool that allows several.
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return Nested("[...]")
    if isinstance(value, bool):
        return str(value).lower()
    return composed(value.strip()) if isinstance(value, str) else ""  # null or NaN

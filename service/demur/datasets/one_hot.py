"""Labels that a table gives as a column of 0 and 1 for each class."""

import re
import shlex
from collections import Counter
from collections.abc import Collection

from demur.datasets.headings import Columns, names_a_unit, place_of, quoted
from demur.datasets.table_files import Table
from demur.schema.errors import DatasetError
from demur.text import some_of, split_names

_ONE = re.compile(r"1([.,]0+)?(e\+00?)?|true|yes", re.IGNORECASE)
_ZERO = re.compile(r"0([.,]0+)?(e\+00?)?|false|no|", re.IGNORECASE)


def class_columns(table: Table, columns: Columns, *, taken: Collection[int]) -> list[int]:
    """The places of the classes, in a table with no label column. `taken` have other roles."""
    header = table.header
    if len(named := split_names(columns.label or "")) > 1:
        return list(dict.fromkeys(place_of(header, name) for name in named))
    values = {
        i: Counter(filter(None, table.column(i)))
        for i, name in enumerate(header)
        if name and i not in taken
    }
    # Most cells are enough, so that the row with any other is named.
    bits = {i: sum(n for cell, n in cells.items() if _is_bit(cell)) for i, cells in values.items()}
    found = [i for i, cells in values.items() if 3 * bits[i] > 2 * cells.total()]
    if columns.label or len(found) < 2:
        raise columns.missing(["label"], header)
    # Beside a diagnosis, columns such as male and female are no classes.
    rivals = [
        header[i]
        for i, cells in values.items()
        if i not in found and 1 < len(cells) < cells.total() and not names_a_unit(header[i])
    ]
    if rivals:
        classes = shlex.quote(",".join(header[i] for i in found))
        raise DatasetError(
            f"The table has no column 'label'. Name the one with the labels, such as "
            f"{some_of(rivals)}, with --label-column. If each class has a column of 0 and 1, "
            f"pass --label-column {classes}."
        )
    return found


def marked_class(header: list[str], cells: list[str], places: list[int]) -> str:
    if odd := [i for i in places if not _is_bit(cells[i])]:
        raise DatasetError(f"{header[odd[0]]!r} is {cells[odd[0]][:60]!r}, not 0 or 1")
    marked = [header[i] for i in places if _ONE.fullmatch(cells[i])]
    if len(marked) != 1:
        raise DatasetError(
            f"{quoted(marked) or 'no columns'} are 1; an image has one class, and --label-column "
            "A,B,C names the classes' columns"
        )
    return marked[0]


def _is_bit(cell: str) -> bool:
    return bool(_ONE.fullmatch(cell) or _ZERO.fullmatch(cell))

"""Tables for a terminal and for a spreadsheet. Cells hold users' text, which stays text."""

import csv
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from rich.cells import cell_len

from demur.cli.output import out, printable

_PROSE_WIDTH = 100


def cell(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def column_widths(rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(cell_len(cell(text)) for text in column) for column in zip(*rows, strict=True)]


def aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    """Rich's own tables cut long cells short, and cannot be printed a row at a time."""
    cells = zip(map(cell, row), widths, strict=True)
    return "  ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip()


def show_heading(text: str) -> None:
    out.print(f"\n{cell(text)}", style="bold")


def show_text(text: str) -> None:
    width = min(out.width, _PROSE_WIDTH)
    out.print(textwrap.fill(cell(text), width) if out.is_terminal else cell(text))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = column_widths([header, *rows])
    out.print(f"  {aligned(header, widths)}", style="dim")
    for row in rows:
        out.print(f"  {aligned(row, widths)}")


def csv_writer(file: TextIO) -> Callable[[Iterable[object]], None]:
    """Return `write(row)`. Text that a spreadsheet would run as a formula gets a leading '."""
    writer = csv.writer(file, lineterminator="\n")

    def harmless(value: object) -> object:
        if not isinstance(value, str):
            return value
        return f"'{cell(value)}" if value.lstrip().startswith((*"=+-@",)) else cell(value)

    def write(row: Iterable[object]) -> None:
        writer.writerow(map(harmless, row))

    return write

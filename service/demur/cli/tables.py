"""Tables and paragraphs for a terminal. Cells hold users' text, which stays text."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from demur.cli.output import out
from demur.progress import Rows
from demur.text import one_line

_PROSE_WIDTH = 100


def column_widths(rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(cell_len(one_line(text)) for text in column) for column in zip(*rows, strict=True)]


def aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    """Rich's own tables cut long cells short, and cannot be printed a row at a time."""
    cells = zip(map(one_line, row), widths, strict=True)
    return "  ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip()


def show_section(
    title: str = "", table: tuple[Sequence[str], Rows] = ((), ()), note: str = ""
) -> None:
    """Each of the three is left out if it is empty. A blank line parts the note's paragraphs."""
    header, rows = table
    if title:
        out.print(f"\n{one_line(title)}", style="bold")
    if header:
        widths = column_widths([header, *rows])
        out.print(f"  {aligned(header, widths)}", style="dim")
        for row in rows:
            out.print(f"  {aligned(row, widths)}")
    for text in filter(None, map(one_line, note.split("\n\n"))):
        out.print(textwrap.fill(text, min(out.width, _PROSE_WIDTH)) if out.is_terminal else text)


def show_sections(sections: Iterable[tuple[str, tuple[Sequence[str], Rows], str]]) -> None:
    for section in sections:
        show_section(*section)

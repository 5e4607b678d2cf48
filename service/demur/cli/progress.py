"""A job's progress, in the terminal."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import typer
from rich.progress import Progress as Bar
from rich.progress import TimeElapsedColumn

from demur.cli.output import err, say, warn
from demur.cli.tables import show_section
from demur.progress import Advance, Progress, Rows

_SECONDS_BETWEEN_LINES = 30


class TerminalProgress(Progress):
    def __init__(self) -> None:
        # Across steps, or several short ones would add up to a long silence.
        self._last_line = monotonic()

    def note(self, message: str) -> None:
        self._last_line = monotonic()
        say(message)

    def warn(self, message: str) -> None:
        warn(message)

    def fall_short(self, message: str) -> None:
        """The command prints the summary."""

    def confirm(self, question: str) -> None:
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            typer.confirm(question, abort=True, err=True)

    def table(self, title: str, header: Sequence[str], rows: Rows, note: str = "") -> None:
        show_section(title, (header, rows), note)

    @contextmanager
    def steps(self, title: str, total: int, *, done: int = 0) -> Iterator[Advance]:
        """A bar with the time left, or two lines a minute in a log."""
        columns = (*Bar.get_default_columns(), TimeElapsedColumn())
        with Bar(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            task = bar.add_task(title, total=total, completed=done)
            started, finished = monotonic(), done

            def advance(steps: int) -> None:
                nonlocal finished
                finished += steps
                bar.advance(task, steps)
                now = monotonic()
                if bar.disable and steps and now - self._last_line > _SECONDS_BETWEEN_LINES:
                    left = (now - started) / (finished - done) * (total - finished)
                    minutes = f", about {math.ceil(left / 60)} min left" if left else ""
                    self.note(f"{title}: {finished / total:.0%}{minutes}")

            yield advance

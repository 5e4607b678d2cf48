"""A job's progress, in the terminal."""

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

_SECONDS_BETWEEN_LINES = 60


class TerminalProgress(Progress):
    def note(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        warn(message)

    def confirm(self, question: str) -> None:
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            typer.confirm(question, abort=True, err=True)

    def table(self, title: str, header: Sequence[str], rows: Rows, note: str = "") -> None:
        show_section(title, (header, rows), note)

    @contextmanager
    def steps(self, title: str, total: int, *, done: int = 0) -> Iterator[Advance]:
        """A bar with the time left, or a line a minute in a log."""
        columns = (*Bar.get_default_columns(), TimeElapsedColumn())
        with Bar(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            task = bar.add_task(title, total=total, completed=done)
            started = reported = monotonic()
            finished = done

            def advance(steps: int) -> None:
                nonlocal finished, reported
                finished += steps
                bar.advance(task, steps)
                if bar.disable and (now := monotonic()) - reported > _SECONDS_BETWEEN_LINES:
                    reported = now
                    left = (now - started) / (finished - done) * (total - finished)
                    say(f"{title}: {finished / total:.0%}, about {left / 60:.0f} min left")

            yield advance

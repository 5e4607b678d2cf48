"""The terminal. Results go to standard output; progress and remarks go to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from demur.schema.model_info import AnyInfo

# No markup or emoji codes: class names and file names are the user's text.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_SECONDS_BETWEEN_LINES = 60


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def placement(info: AnyInfo) -> str:
    return f"{info.name} {info.version}: {info.runtime}, {info.device}, {info.precision}"


def say(message: str) -> None:
    err.print(printable(message))


def warn(message: str) -> None:
    err.print(Text.assemble(("Warning: ", "bold yellow"), printable(message)))


def fail(message: str) -> None:
    err.print(Text.assemble(("Error: ", "bold red"), printable(message)))


@contextmanager
def progress(title: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A bar with the time left, or a line a minute in a log. Yields `advance(steps)`."""
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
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

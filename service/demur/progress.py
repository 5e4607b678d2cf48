"""How a long job reports to its caller."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias, TypeVar

Advance: TypeAlias = Callable[[int], None]
Rows: TypeAlias = Sequence[Sequence[str]]
Batch = TypeVar("Batch", bound=Sized)

_logger = logging.getLogger("demur.progress")
_logger.addHandler(logging.NullHandler())  # Without one, Python would print the warnings.


class Progress:
    """Sends a job's remarks to the `demur.progress` logger. Override its methods to show them."""

    def note(self, message: str) -> None:
        _logger.info(message)

    def warn(self, message: str) -> None:
        _logger.warning(message)

    def fall_short(self, message: str) -> None:
        """Warn of something that was asked for and is not certified. The summary says it too."""
        self.warn(message)

    def leave_out(self, what: str, count: int) -> None:
        """Count data that the job does not use. `what` follows the number, as in "3 copies"."""

    def confirm(self, question: str) -> None:
        """Where a person can answer, ask, and raise if they say no. A program goes on."""

    def table(self, title: str, header: Sequence[str], rows: Rows, note: str = "") -> None:
        self.note("\n".join([title, *("  ".join(row) for row in (header, *rows)), note]))

    def steps(self, title: str, total: int, *, done: int = 0) -> AbstractContextManager[Advance]:
        """A context with a function, which the job calls with how many more steps are done."""
        return nullcontext(lambda _: None)


SILENT = Progress()


def counted(batches: Iterable[Batch], advance: Advance) -> Iterator[Batch]:
    """Pass the batches on, and count each one's items as done when the next is asked for."""
    for batch in batches:
        yield batch
        advance(len(batch))


class WarningRecorder(Progress):
    """Passes everything on to `progress`, and keeps the warnings and what was left out."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress or SILENT
        self.warnings: list[str] = []
        self.left_out: dict[str, int] = {}

    def note(self, message: str) -> None:
        self._progress.note(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        self._progress.warn(message)

    def fall_short(self, message: str) -> None:
        self.warnings.append(message)
        self._progress.fall_short(message)

    def leave_out(self, what: str, count: int) -> None:
        if count:
            self.left_out[what] = self.left_out.get(what, 0) + count
            self._progress.leave_out(what, count)

    def confirm(self, question: str) -> None:
        self._progress.confirm(question)

    def table(self, title: str, header: Sequence[str], rows: Rows, note: str = "") -> None:
        self._progress.table(title, header, rows, note)

    def steps(self, title: str, total: int, *, done: int = 0) -> AbstractContextManager[Advance]:
        return self._progress.steps(title, total, done=done)

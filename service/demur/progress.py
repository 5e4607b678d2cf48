"""How a long job reports to its caller."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_logger = logging.getLogger("demur.progress")
_logger.addHandler(logging.NullHandler())  # Without one, Python would print the warnings.


class Progress:
    """Sends a job's remarks to the `demur.progress` logger. Override its methods to show them."""

    def note(self, message: str) -> None:
        _logger.info(message)

    def warn(self, message: str) -> None:
        _logger.warning(message)

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.note("\n".join([title, *("  ".join(row) for row in (header, *rows))]))

    @contextmanager
    def steps(self, title: str, total: int, *, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function that the job calls with how many more of `total` steps are done."""
        yield lambda _: None

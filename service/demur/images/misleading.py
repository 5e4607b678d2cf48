"""Pictures that can be read, but would mislead a model. A person may still look at one.

A review store can hold them, since the checks have grown stricter from release to release.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from demur.schema.errors import ImageError

_waived: ContextVar[list[str] | None] = ContextVar("waived", default=None)


def refuse_for_a_model(message: str) -> None:
    """Raise, unless the picture is for a person. The caller then makes the best of it."""
    if (waived := _waived.get()) is None:
        raise ImageError(message)
    waived.append(message)


@contextmanager
def for_a_person() -> Iterator[list[str]]:
    """Within it, this thread reads such pictures. The list gains why a model would be refused."""
    waived: list[str] = []
    token = _waived.set(waived)
    try:
        yield waived
    finally:
        _waived.reset(token)

"""What one answer and its label say about a bound. Audits and the live monitor count these.

`accepted_as` is None for an answer that was withheld, and `truth` for one that has no label.
"""

from collections.abc import Container
from enum import IntEnum


class Outcome(IntEnum):
    OUTSIDE = 0  # The bound does not count it.
    PASSED = 1
    FAILED = 2
    PASSED_OR_FAILED = 3  # From here on it has no label, which would settle between the two.
    PASSED_OR_OUTSIDE = 4
    FAILED_OR_OUTSIDE = 5


def error_outcome(accepted_as: str | None, truth: str | None) -> Outcome:
    if accepted_as is None:
        return Outcome.OUTSIDE
    if truth is None:
        return Outcome.PASSED_OR_FAILED
    return Outcome.PASSED if truth == accepted_as else Outcome.FAILED


def critical_outcome(
    accepted_as: str | None, truth: str | None, critical: Container[str]
) -> Outcome:
    """Every truly critical image counts, and it is missed if it was accepted as a safe class."""
    would_miss = accepted_as is not None and accepted_as not in critical
    if truth is None:
        return Outcome.FAILED_OR_OUTSIDE if would_miss else Outcome.PASSED_OR_OUTSIDE
    if truth not in critical:
        return Outcome.OUTSIDE
    return Outcome.FAILED if would_miss else Outcome.PASSED

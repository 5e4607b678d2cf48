"""Small text helpers. Users' class names, file names and ids stay harmless when shown."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

_NAMES_SHOWN = 5
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def split_names(text: str) -> list[str]:
    """The items of a comma-separated list, with accents spelt one way."""
    return [*filter(None, map(str.strip, unicodedata.normalize("NFC", text).split(",")))]


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def percent_beside(share: float, limit: float, digits: int = 1) -> str:
    """With enough digits to show on which side of `limit` it lies.

    >>> [percent_beside(share, 0.05) for share in (0.0518, 39 / 773, 0.04999, 0.05)]
    ['5.2%', '5.05%', '4.999%', '5.0%']
    """
    enough = (n for n in range(digits, 6) if f"{share:.{n}%}" != f"{limit:.{n}%}")
    return f"{share:.{next(enough, digits)}%}"


def plain_fault(message: str) -> str:
    """What a validator said, without the name of its exception that pydantic puts first."""
    return message.removeprefix("Value error, ")


def counted(number: int, noun: str) -> str:
    """
    >>> counted(1, "case"), counted(1200, "case")
    ('1 case', '1,200 cases')
    """
    return f"{number:,} {noun}{'s' * (number != 1)}"


def too_far(within: int) -> str:
    """What makes a label an error, under `--within`."""
    return f"more than {within} grade{'s' * (within != 1)} from the truth"


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def csv_writer(file: TextIO) -> Callable[[Iterable[object]], None]:
    """Return `write(row)`. Text that a spreadsheet would run as a formula gets a leading '.

    A path must still name its file, so only terminal controls and undecodable bytes are escaped.
    """
    writer = csv.writer(file, lineterminator="\n")

    def harmless(value: object) -> object:
        if not isinstance(value, str):
            return value
        escaped = _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], value)
        return "'" * value.lstrip().startswith((*"=+-@",)) + escaped

    return lambda row: writer.writerow(map(harmless, row))

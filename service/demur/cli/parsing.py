"""From the text of an option to the value that its job takes."""

import unicodedata
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from demur.schema.errors import UsageError

Value = TypeVar("Value")


def names(text: str) -> list[str]:
    items = (unicodedata.normalize("NFC", item.strip()) for item in text.split(","))
    return [item for item in items if item]


def numbers(text: str, *, option: str, example: str) -> list[float]:
    """
    >>> numbers("[0.5, 1/4 .125]", option="--std", example="")
    [0.5, 0.25, 0.125]
    """
    items = text.strip("[]() ").replace(",", " ").split()
    try:
        return [float(Fraction(item)) for item in items]
    except (ValueError, ArithmeticError):
        raise UsageError(f"{option} takes numbers such as {example}; got {text!r}.") from None


def class_shares(text: str) -> dict[str, float]:
    def parse(pair: str) -> tuple[str, float]:
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            share = -1
        if not (name and 0 <= share <= 1):
            raise UsageError(f"--prevalence takes CLASS=SHARE, as in a=0.6 or a=60%, not {pair!r}.")
        return name, share

    return _by_name(map(parse, names(text) or [text]), option="--prevalence")


def named_folders(pairs: Iterable[str]) -> dict[str, Path]:
    def parse(pair: str) -> tuple[str, Path]:
        name, _, folder = pair.partition("=")
        if not (name and name.isprintable() and folder):
            raise UsageError(f"--ood takes NAME=DIR, such as photos=data/photos, not {pair!r}.")
        return name, Path(folder).expanduser()  # A shell may leave a ~ after = alone.

    return _by_name(map(parse, pairs), option="--ood")


def _by_name(pairs: Iterable[tuple[str, Value]], *, option: str) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, value in pairs:
        if name in found:
            raise UsageError(f"{option} names {name!r} twice. Name each once.")
        found[name] = value
    return found

"""From the text of an option to the value that its workflow takes."""

from collections.abc import Callable, Iterable
from datetime import datetime
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from demur.schema.errors import UsageError
from demur.text import split_names

Value = TypeVar("Value")


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a time like 2026-03-31 or 2026-03-31T14:00.") from None


def numbers(option: str, example: str, text: str) -> list[float]:
    """
    >>> numbers("--std", "1,1,1", "[0.5, 1/4 .125]")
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

    return _by_name(map(parse, split_names(text) or [text]), option="--prevalence")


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


class Parser(NamedTuple):
    metavar: str
    parse: Callable[[Any], object]
    kind: object = str


# Given twice, these add up: taking only the last would silently drop a critical class.
_CLASS_LISTS = Parser("CLASS,..", lambda texts: split_names(",".join(texts)), list[str])
PARSERS = {
    **dict.fromkeys(("critical", "exclude"), _CLASS_LISTS),
    **dict.fromkeys(("classes", "grades", "layers", "methods"), Parser("NAME,..", split_names)),
    "mean": Parser("N,N,N", partial(numbers, "--mean", "0.485,0.456,0.406")),
    "std": Parser("N,N,N", partial(numbers, "--std", "0.229,0.224,0.225")),
    "split": Parser("N,N,N,N", lambda text: numbers("--split", "70,4,8,18", text.replace("%", ""))),
    "window": Parser("LOW,HIGH", partial(numbers, "--window", "0,4095")),
    "prevalence": Parser("CLASS=SHARE,..", class_shares),
    "since": Parser("TIME", moment),
    "before": Parser("TIME", moment),
}
"""The options that are typed as one text, and reach their workflow as something else."""

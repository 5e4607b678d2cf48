"""Labelled examples, and their classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.schema.answer import OTHER
from demur.schema.arrays import Ints
from demur.schema.errors import DatasetError

FRAME_MARK = "#frame="
"""Stands between a stack's path and a frame's number, in an example's name."""
_MOST_PROBLEMS, _MOST_KINDS, _MOST_OF_A_KIND = 50, 8, 5


@dataclass(frozen=True, slots=True)
class Example:
    name: str
    """The POSIX path from the data's root, or `train/123` for a row of an `.npz`."""
    image: Path | NDArray[Any] = field(compare=False, repr=False)
    """Its file, or its pixels as the data stores them."""
    label: str
    group: str | None = None
    """Examples of one group, such as a patient, are not independent."""
    values: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Its cells in the table's other columns, under the names that the caller asked for."""
    ties: tuple[str, ...] = ()
    """Ids that its own file states. Examples that share one are of one group."""
    is_exported: bool = False
    """Whether it comes from a review export, where the label `other` means no class."""
    frame: int | None = None
    """Which of its file's frames it is, if that is a stack."""


def class_names(examples: Iterable[Example]) -> tuple[str, ...]:
    """Return the labels in natural order: "2" comes before "10"."""
    return tuple(sorted({composed(example.label) for example in examples}, key=_natural_key))


def with_other(classes: Sequence[str]) -> tuple[str, ...]:
    """The labels that a model can be tested on. One with a class named `other` keeps it."""
    return (*classes,) if OTHER in map(loosely, classes) else (*classes, OTHER)


def label_indices(examples: Iterable[Example], classes: Sequence[str]) -> Ints:
    """Return each example's place in `classes`, matched by name."""
    index = {composed(name): place for place, name in enumerate(classes)}
    labels = [composed(example.label) for example in examples]
    if unknown := sorted(set(labels) - set(index), key=_natural_key):
        similar = {loosely(name): name for name in classes}
        raise one_error(
            "The data has classes that the model lacks. Give each image one of the labels "
            f"{', '.join(map(repr, classes))}. To teach a model new classes, use demur adapt.",
            [
                f"{label!r}: did you mean {similar[loosely(label)]!r}? Letter case and leading "
                "zeros count."
                if loosely(label) in similar
                else repr(label)
                for label in unknown
            ],
        )
    return np.array([index[label] for label in labels], dtype=np.intp)


def composed(text: str) -> str:
    """Spell accents one way: macOS stores "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def loosely(name: str) -> str:
    """Drop what typists and spreadsheets change: letter case, width, idle zeros, a last dot.

    >>> loosely("Class_07"), loosely("7.0"), loosely("1.05")
    ('class_7', '7', '1.05')
    """
    return re.sub(r"(?<![\d.])0+(?=\d)|\.0*$", "", visibly(name))


def visibly(name: str) -> str:
    """Drop letter case, width, invisible characters, and differences between spaces."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return " ".join("".join(c for c in plain if unicodedata.category(c) != "Cf").split())


def words_of(name: str) -> list[str]:
    """
    >>> words_of("TrainData/seg_01b")
    ['train', 'data', 'seg', '01', 'b']
    """
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def one_error(headline: str, problems: Iterable[str]) -> DatasetError:
    """Return one error for all the problems. Of very many, it shows a few of each kind."""
    lines = list(problems)
    if (total := len(lines)) > _MOST_PROBLEMS:
        kinds = defaultdict(list)
        for line in lines:
            kinds[re.sub(r"""'.*'|".*"|\d+""", "", line)].append(line)
        lines = []
        for same in [*kinds.values()][:_MOST_KINDS]:
            more = len(same) - _MOST_OF_A_KIND
            lines += same[:_MOST_OF_A_KIND] + [f"... and {more:,} more like these"] * (more > 0)
        lines.append(f"That is {total:,} in all.")
    return DatasetError("\n  ".join([headline, *lines]))


def _natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    # Text and digits alternate. A longer number is a greater one.
    parts = re.split(r"([0-9]+)", name.casefold())
    parts[1::2] = [digits.lstrip("0") for digits in parts[1::2]]
    return [(len(part) if place % 2 else 0, part) for place, part in enumerate(parts)], name

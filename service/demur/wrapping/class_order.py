"""Which class each output stands for: as the user lists them, as the model states, or sorted."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from demur.datasets.examples import composed, loosely
from demur.progress import Progress
from demur.schema.answer import OTHER
from demur.schema.errors import UsageError
from demur.text import some_of
from demur.wrapping.beside import file_beside

# As Ultralytics, transformers, timm and others name the list.
KEYS = (
    *("names", "id2label", "label_names", "class_to_idx", "idx_to_class"),
    *("class_names", "classes", "labels", "categories"),
)
_PLACEHOLDER = re.compile(r"(label|class)?[_ ]?(\d+)", re.IGNORECASE)
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class StatedClasses(NamedTuple):
    names: tuple[str, ...]
    """Empty if they cannot be read."""
    where: str


def choose_classes(
    given: Sequence[str] | None,
    stated: StatedClasses | None,
    labels: Sequence[str],
    progress: Progress,
) -> Sequence[str]:
    """`labels` are the data's, sorted. They stand in only where nothing contradicts them."""
    classes = given or labels
    if stated and not (given or stated.names):
        progress.warn(f"{stated.where} may list the classes, but is damaged or not UTF-8.")
    own = _respelt(stated.names, classes) if stated else []
    if stated and not given and set(labels) <= {*own, OTHER}:
        progress.note(f"The classes are in the order that {stated.where} gives: {some_of(own)}.")
        return own
    if not stated or _only_counts(own):
        if not given:
            progress.note(f"The outputs are taken to be the classes, sorted: {some_of(labels)}.")
        return classes
    place = {name: i for i, name in enumerate(own)}
    moved = [name for i, name in enumerate(classes) if place.get(name, i) != i]
    listed = f"{stated.where} lists the classes as {some_of(own)}"
    if given and moved:
        progress.warn(f"--classes is followed, but {listed}, which moves {some_of(moved)}.")
    elif not given:
        unknown = some_of([name for name in labels if name not in place])
        advice = "Name each output as the data does, in that order, with --classes."
        if moved:
            raise UsageError(f"The data has {unknown}, but {listed}. {advice}")
        progress.warn(
            f"The data has {unknown}, but {listed}. The outputs are taken to be "
            f"{some_of(labels)}. If they are not: {advice}"
        )
    return classes


def stated_in(settings: Mapping[str, object], where: str) -> StatedClasses | None:
    by_key = {str(key).casefold(): value for key, value in settings.items()}
    names = next(filter(None, (read_names(by_key.get(key)) for key in KEYS)), None)
    return StatedClasses(names, where) if names else None


def stated_beside(model: Path) -> StatedClasses | None:
    """The list in a file that exporters write next to the model."""
    for file in filter(None, (file_beside(model, name) for name in ("config.json", "labels.txt"))):
        try:
            text = file.read_text(encoding="utf-8-sig")
            settings = json.loads(text) if file.suffix == ".json" else {"labels": text}
        except (OSError, *_UNREADABLE):
            return StatedClasses((), str(file))
        if isinstance(settings, dict) and (stated := stated_in(settings, str(file))):
            return stated
    return None


def read_names(value: object) -> tuple[str, ...] | None:
    """Read a list or a numbered mapping, or either as text. Anything else gives None.

    >>> read_names("{1: 'b', 0: 'a'}"), read_names("0 a\\n1 b"), read_names(["a", "b", "a"])
    (('a', 'b'), ('a', 'b'), ('a (0)', 'b', 'a (2)'))
    """
    if isinstance(value, str):
        value = _parsed(value.strip())
    if isinstance(value, Mapping):
        numbered = {str(key): name for key, name in value.items()}
        if "0" not in numbered:  # torchvision's class_to_idx runs the other way.
            numbered = {str(number): name for name, number in value.items()}
        value = [numbered.get(str(place)) for place in range(len(value))]
    if not isinstance(value, list | tuple) or len(value) < 2:
        return None
    names = [composed(str(each)).strip() if isinstance(each, str | int) else "" for each in value]
    if not all(names) or re.search(r"[\x00-\x1f\ud800-\udfff]", "".join(names)):
        return None
    counts = Counter(names)  # ImageNet has two cranes.
    return tuple(name if counts[name] == 1 else f"{name} ({i})" for i, name in enumerate(names))


def _parsed(text: str) -> object:
    if text.startswith(("{", "[", "(")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(*_UNREADABLE):
                return parse(text)
        return None
    items = text.splitlines() if "\n" in text else text.split(",")
    numbered = [re.fullmatch(rf"{i}[\s:]+(\S.*)", item) for i, item in enumerate(items)]
    return [match[1] for match in numbered if match] if all(numbered) else items


def _respelt(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Take the data's spelling where it differs only in case, zeros, or spaces for `_` and `-`."""

    def key(name: str) -> str:
        return re.sub(r"[\s_-]+", " ", loosely(name))

    spelling = {key(name): name for name in known}
    counts = Counter(map(key, (*names, *known)))
    return [spelling.get(key(name), name) if counts[key(name)] == 2 else name for name in names]


def _only_counts(names: Sequence[str]) -> bool:
    """Whether the names are 0, 1, 2 or LABEL_0, LABEL_1, LABEL_2, which say nothing."""
    found = map(_PLACEHOLDER.fullmatch, names)
    return all(match and match[2] == str(place) for place, match in enumerate(found))

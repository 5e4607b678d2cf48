"""Stops where a column or the file names suggest groups that nobody has named."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from demur.datasets.examples import Example, words_of
from demur.datasets.headings import heading_key, names_a_person, names_a_unit
from demur.datasets.layouts import SPLIT_WORDS
from demur.datasets.stated_groups import known_unit
from demur.schema.errors import DatasetError
from demur.text import some_of

# What many independent images share: who labelled them, as what, where and with what.
_SHARED = re.compile(
    "annot|grader|rater|reader|review|label|class|categor|diagnos|user|worker|request|project"
    "|site|source|hospital|clinic|cent(er|re)|device|scanner|camera|dataset|split|fold|batch"
)
_NAMED_UNIT = re.compile(
    r"(?<![a-z])(patient|pat|pt|subject|subj|sub|participant|person|donor|case|study|lesion|slide"
    r"|specimen|track|video|vid|clip)[\W_]?(id|no)?[\W_]?\d+"
)
_TIME = re.compile(r"(?<!\d)(19|20)\d\d([-_.]?)[01]\d\2[0-3]\d(( at |[-_ t])\d\d([-_.:]?\d\d){2})?")
_PORTION = {"batch", "part", "shard", "chunk", "fold", "split", "set", "site", *SPLIT_WORDS}
_LEAST_GROUPS, _LEAST_SHARE = 4, 0.1
_HARM = "A certificate would count related images as independent, and claim more than they show."
_OR = "If they are independent, pass --independent."


def check_column(heading: str, cells: Sequence[str], examples: Sequence[Example]) -> None:
    """Refuse a column of ids that several units share. `cells` has one for each example."""
    key, is_person = heading_key(heading), names_a_person(heading)
    is_subject = is_person or "lesion" in key
    if not names_a_unit(heading) or (_SHARED.search(key) and not is_subject):
        return
    units, pairs = defaultdict(set), set()
    for cell, each in zip(cells, examples, strict=True):
        if cell and (is_person or each.group is None):  # A patient outranks a lesion or track.
            units[cell].add(known_unit(each))
            pairs.add((cell, each.label))
    is_the_label = len(pairs) == len(units) == len({label for _, label in pairs})
    shared = [cell for cell, found in units.items() if len(found) > 1]
    if shared and (is_subject or not (is_the_label or len(units) == 1)):
        what = "images" if examples[0].group is None else "groups"
        raise DatasetError(
            f"Several {what} share a value in the column {heading!r}, such as {shared[0][:60]!r}. "
            f"{_HARM} If they belong together, pass --group-column {shlex.quote(heading)}. {_OR}"
        )


def check_names(examples: Sequence[Example]) -> None:
    """Refuse ungrouped files that are named like several pictures each of several things."""
    loose = {known_unit(each): each for each in examples if each.group is None}.values()
    sharing: dict[object, dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for each in loose:
        for kind, start in dict.fromkeys(_starts(each.name, each.label)):
            # By label, since each class may number its files from 1.
            sharing[kind].setdefault((each.label, start), []).append(each.name)
    for kind, starts in sharing.items():
        shared = [names for names in starts.values() if len(names) > 1]
        is_the_label = len(starts) == len({label for label, _ in starts})
        is_common = sum(map(len, shared)) >= _LEAST_SHARE * len(loose)
        is_merge = len({start for _, start in starts}) == 2  # Two data sets, as a rule.
        is_pattern = len(shared) >= _LEAST_GROUPS and is_common and not (is_the_label or is_merge)
        if is_pattern or (shared and kind == "unit"):
            raise DatasetError(
                f"The files are named as if several show one patient, slide or track: "
                f"{some_of(shared[0][:3])} may be one of {len(shared):,} such groups. {_HARM} If "
                "they belong together, list them in a CSV with the columns path, label and group "
                f"(--group-column names another). {_OR}"
            )


def _starts(name: str, label: str) -> Iterator[tuple[object, str]]:
    """Each part of a name that may be a group's id, and which kind of part it is."""
    path = PurePosixPath(name.casefold())
    for found in _NAMED_UNIT.finditer(str(path)):
        if found[0] not in label.casefold():
            yield "unit", found[0]
    for depth, folder in enumerate(path.parts[:-1]):
        if folder != label.casefold() and _PORTION.isdisjoint(words_of(folder)):
            yield ("folder", depth), "/".join(path.parts[: depth + 1])
    words = re.findall(r"[^\W_]+", _TIME.sub("when", path.stem))
    for count, word in enumerate(words, 1):
        start = " ".join(words[:count])
        if re.search(r"\d", word) and _PORTION.isdisjoint(words_of(start)[-2:-1]):
            yield ("start", count), f"{path.parent}/{start}"

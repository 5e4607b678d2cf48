"""Warnings about data that can be read, but is probably not what its owner takes it for."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from demur.datasets.examples import Example, class_names
from demur.datasets.headings import heading_key
from demur.datasets.layouts import SPLIT_WORDS
from demur.text import some_of

_BOX_HEADINGS = {"xmin", "bbox", "boxes", "objects", "regionshapeattributes"}


def label_warnings(examples: Sequence[Example]) -> Iterator[str]:
    classes = class_names(examples)
    known = set(classes)
    parts = {name: re.findall(r"[^\s|;,+\[\]'\"]+", name) for name in classes}
    phrases = {name: re.split(r"\s*[|;,+]\s*", name) for name in classes}
    if several := [
        name
        for name in classes
        if any(len(each) > 1 and known.issuperset(each) for each in (parts[name], phrases[name]))
    ]:
        yield (
            f"{some_of(several)} may each be several labels, but count as classes of their own, "
            "because an image has one class."
        )


def unused_column_warnings(columns: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`columns` are those of a table that no option names."""
    for heading, cells in columns.items():
        counts = Counter(filter(None, cells))
        if len(counts) > 1 and SPLIT_WORDS.issuperset(map(str.casefold, counts)):
            yield (
                f"The column {heading!r} divides the rows into splits ({some_of([*counts])}), "
                "and all of them are used. Save one split's rows as a table of their own."
            )
        elif heading_key(heading) in _BOX_HEADINGS:
            yield (
                f"The column {heading!r} suggests boxes around objects. Nothing is cropped: each "
                "label is taken for that of the whole image."
            )

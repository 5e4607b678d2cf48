"""Warnings about data that can be read, but is probably not what its owner takes it for."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from demur.datasets.examples import Example, class_names
from demur.datasets.headings import heading_key, names_a_unit
from demur.datasets.layouts import SPLIT_WORDS
from demur.text import some_of

_NO_LABEL = re.compile(r"n/?a|nan|null|<na>|-1(\.0)?|[?-]+|un(label+ed|sorted|annotated)", re.I)
_BOX_HEADINGS = {"xmin", "bbox", "boxes", "objects", "regionshapeattributes"}
_LEAK = "Related images could land in different splits, and count as independent in a certificate."


def label_warnings(examples: Sequence[Example]) -> Iterator[str]:
    classes = class_names(examples)
    if blanks := [name for name in classes if _NO_LABEL.fullmatch(name) and len(classes) > 2]:
        yield (
            f"{some_of(blanks)} counts as a class, but often means that there is no label. If so, "
            "remove those images."
        )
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
    # Roboflow names each augmented copy after its original.
    originals = Counter(e.name.partition(".rf.")[0] for e in examples if ".rf." in e.name)
    if (copies := originals.total() - len(originals)) and examples[0].group is None:
        yield (
            f"{copies:,} images are named as Roboflow's augmented copies of another. {_LEAK} "
            "Export without augmentation, or give each original a group."
        )


def unused_column_warnings(
    columns: Mapping[str, Sequence[str]], examples: Sequence[Example]
) -> Iterator[str]:
    """`columns` are those of a table that no option names, with a cell for each example."""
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
        elif examples[0].group is None and names_a_unit(heading):
            pairs = {(cell, example.label) for cell, example in zip(cells, examples, strict=True)}
            is_the_label = len(pairs) == len(counts) == len({label for _, label in pairs})
            is_the_label &= not re.search("patient|lesion|subject", heading, re.I)
            if 1 < len(counts) < counts.total() and not is_the_label:
                yield (
                    f"The column {heading!r} has {len(counts):,} values in {counts.total():,} "
                    f"rows, and no group is named. {_LEAK} If they belong together, pass "
                    f"--group-column {heading!r}."
                )

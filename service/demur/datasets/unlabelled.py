"""Labels that stand for no label, and must not become a class."""

import re
from collections.abc import Collection, Iterable, Sequence

from demur.datasets.examples import Example, class_names, words_of
from demur.progress import Progress
from demur.schema.errors import DatasetError
from demur.text import some_of

_UNLABELLED = re.compile(
    r"(un|not)(label+ed|annotated|tagged|sorted|categori[sz]ed)(images?|data)?|to(label|sort)"
)
_DOUBTFUL = re.compile(r"_*(n/?a|nan|null|<na>|-1([.,]0+)?|[?-]+|no[ _-]?label)_*", re.IGNORECASE)


def is_unlabelled(name: str) -> bool:
    return _UNLABELLED.fullmatch("".join(words_of(name))) is not None


def without_unlabelled(examples: Sequence[Example], progress: Progress) -> list[Example]:
    """Leave out what a tool files as `Unlabeled`, unless `labeled` is a class too."""
    keys = {name: "".join(words_of(name)) for name in class_names(examples)}
    names = [
        name
        for name, key in keys.items()
        if is_unlabelled(name) and re.sub("^(un|not)", "", key) not in keys.values()
    ]
    kept = [each for each in examples if each.label not in names or each.is_exported]
    if not kept:
        raise DatasetError(f"Every image is filed as {some_of(names)}. Label some first.")
    if count := len(examples) - len(kept):
        progress.leave_out("images without a label", count)
        progress.warn(
            f"Left out {count:,} images that are filed as {some_of(names)}. If they are the hard "
            "ones, label them, or a certificate will claim too much."
        )
    return kept


def refuse_doubtful(
    classes: Iterable[str], *, known: Collection[str] = (), can_exclude: bool = True
) -> None:
    """Stop before a model learns `-1` or `nan`. They may be real, so they are not dropped."""
    names = list(classes)
    doubtful = [name for name in names if _DOUBTFUL.fullmatch(name) and name not in known]
    if doubtful and len(names) > 2 and "-2" not in names:
        exclude = (
            f" Or leave them out with --exclude={doubtful[0]!r}: a certificate then says nothing "
            "of such images."
        )
        raise DatasetError(
            f"The label {some_of(doubtful)} often means unsure or unlabelled. Give those images "
            f"their classes, or rename the label if it is a class.{exclude * can_exclude}"
        )

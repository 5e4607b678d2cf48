"""Top folders that are not classes: splits, parts of a download, or images and their masks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from demur.datasets.examples import words_of
from demur.datasets.masks import ANNOTATION, IMAGE
from demur.schema.errors import DatasetError
from demur.text import some_of

SPLIT_WORDS = {
    *("train", "training", "val", "valid", "validation", "dev", "eval", "evaluation"),
    *("test", "testing", "holdout", "calibration"),
}
_FILLER = re.compile(r"\d+|(data|set|dataset|split|image|img|folder)s?")
_JOINED = re.compile(rf"({'|'.join(SPLIT_WORDS)})({_FILLER.pattern})")
_NUMBERED = re.compile(
    r"(.* )?(fold|split|part|batch|shard|chunk|subset|set|images|train|test) \d+"
)
_FIX = "Name the folder that holds the class folders, or a table with --images."


def check_layout(root: Path, names: Iterable[str]) -> Iterator[str]:
    """Raise if the top folders cannot be classes, and yield a warning if they may not be.

    `names` are the images' paths from `root`.
    """
    inner: dict[str, set[str]] = defaultdict(set)
    for top, *below, _ in (PurePosixPath(name).parts for name in names):
        inner[top].update(below[:1])
    tops, where = sorted(inner), f"The folders in {str(root)!r}"
    if splits := _splits(inner):
        raise DatasetError(
            f"{where} look like splits ({', '.join(splits)}), not classes. Name just one of them "
            "as the data."
        )
    annotations = [top for top in tops if _is_named(top, ANNOTATION)]
    pictures = [top for top in tops if _is_named(top, IMAGE)]
    if annotations and pictures and 2 * len(annotations + pictures) > len(tops):
        raise DatasetError(
            f"{where} hold images and their annotations ({some_of(annotations)}), not classes. "
            f"{_FIX}"
        )
    odd = [top for top in tops if top.casefold() in SPLIT_WORDS - {"train"}]  # Trains exist.
    odd += [top for top in annotations if top.casefold() not in ("mask", "label")]
    odd += [top for top in pictures if top.casefold().endswith("s")]
    numbered = [top for top in tops if _NUMBERED.fullmatch(" ".join(words_of(top)))]
    # A class may have folders of its own, but a split holds a copy of the others.
    odd += numbered + [top for top in tops if len(inner[top] & (inner.keys() - {top})) > 1]
    shared = set.intersection(*inner.values())
    if odd:
        yield (
            f"{some_of(sorted(set(odd)))} in {str(root)!r} may be splits, parts or annotations, "
            f"but each counts as a class. If that is wrong: {_FIX}"
        )
    elif _splits(dict.fromkeys(shared, frozenset())) and len(shared) > 1:
        yield f"Each class holds the splits {some_of(sorted(shared))}, and all of them are used."
    elif len(shared) > 1 and 2 * len(shared) > max(map(len, inner.values())):
        yield (
            f"{where} each hold {some_of(sorted(shared))}. If those are the classes, and "
            f"{some_of(tops)} are splits or sites: {_FIX}"
        )


def _splits(inner: Mapping[str, Iterable[str]]) -> list[str]:
    """Folders that differ only in a word such as train or test, or a lone one that is so named."""
    by_rest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for top in sorted(inner):
        words = [joined[1] if (joined := _JOINED.fullmatch(w)) else w for w in words_of(top)]
        if found := SPLIT_WORDS.intersection(words):
            rest = tuple(w for w in words if not (w in SPLIT_WORDS or _FILLER.fullmatch(w)))
            by_rest[rest][top] = min(found)
    if len(inner) == 1:
        return [*by_rest[()]]
    return [top for same in by_rest.values() if len(set(same.values())) > 1 for top in same]


def _is_named(folder: str, kind: re.Pattern[str]) -> bool:
    words = [word for word in words_of(folder) if word not in ("ground", "class", "object")]
    return bool(words) and all(map(kind.fullmatch, words))

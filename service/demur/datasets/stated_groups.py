"""The groups that files state of themselves: a DICOM patient, or an augmented copy's original."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from demur.datasets.examples import FRAME_MARK, Example
from demur.images.formats import HEAD_BYTES, format_of
from demur.schema.errors import ImageError

# What tools that remove identities write in every file alike.
_PLACEHOLDER = re.compile(
    r"(anon|anonymous|anonymi[sz]ed|deidentified|removed|unknown|none|null|na|patient|id|0*|x+)",
    re.IGNORECASE,
)


def with_stated_groups(examples: Sequence[Example]) -> list[Example]:
    """Tie each DICOM file to its patient, study and series. The patient is its group."""
    ids_of = cache(_dicom_ids)  # A cine loop has a row for each frame.
    tags = [ids_of(each.image) if isinstance(each.image, Path) else {} for each in examples]
    named = {each.group for each, own in zip(examples, tags, strict=True) if own} - {None}
    for kind in ("patient", "study", "series"):
        # One id for all the groups of a table is a placeholder too.
        if len(named) > 1 and len({own[kind] for own in tags if kind in own}) == 1:
            tags = [{k: id for k, id in own.items() if k != kind} for own in tags]
    return [
        replace(
            each,
            group=each.group or own.get("patient"),
            ties=tuple(f"{kind} {id}" for kind, id in own.items()),
        )
        if own
        else each
        for each, own in zip(examples, tags, strict=True)
    ]


def known_unit(example: Example) -> str:
    """The same for examples that are known to belong together, before any is decoded."""
    ties = (example.group, *example.ties, original_of(example.name))
    return next(filter(None, ties), example.name)


def original_of(name: str) -> str | None:
    """A frame is named after its stack, and Roboflow's augmented copy after its original.

    >>> original_of("cat/7_jpg.rf.0a1b.jpg"), original_of("7.dcm#frame=2")
    ('cat/7_jpg', '7.dcm')
    """
    if FRAME_MARK in name:
        return name.rpartition(FRAME_MARK)[0]
    return name.rpartition(".rf.")[0] if ".rf." in PurePosixPath(name).name else None


def _dicom_ids(file: Path) -> dict[str, str]:
    with suppress(OSError, ImageError), file.open("rb") as stream:  # The decoder reports these.
        if format_of(stream.read(HEAD_BYTES)) == "DICOM":
            from demur.images.dicom import read_ids  # pydicom is slow to import.

            stream.seek(0)
            found = read_ids(stream.read()).items()
            return {
                k: id for k, id in found if not _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", id))
            }
    return {}

"""Writes a store's labelled cases as a data set: a folder for each class, and a table."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Row, select, true

from demur.certify.guards import SELECTED_PREFIX
from demur.datasets.folders import is_class_folder_name
from demur.images.formats import format_of
from demur.progress import Progress
from demur.review.database import Database
from demur.review.errors import ImageGoneError
from demur.review.lookups import StoredImage, read_image
from demur.review.pictures import as_png
from demur.review.tables import cases, labels
from demur.schema.errors import DatasetError, UsageError
from demur.text import csv_writer, some_of

_Row: TypeAlias = Row[*tuple[Any, ...]]
TABLE = "labels.csv"
_HEADER = ("path", "label", "source", "audit", "case", "request_id", "received", "reviewer")
_SUFFIXES = {"JPEG": "jpg", "DICOM": "dcm"}
_REVIEWER = (
    select(labels.c.reviewer)
    .where(labels.c.case_number == cases.c.number)
    .order_by(labels.c.number.desc())
    .limit(1)
    .scalar_subquery()
)
_COLUMNS = cases.c["id", "label", "source", "audit", "request_id", "created"]


class Written(NamedTuple):
    counts: Counter[str]
    has_class_folders: bool


def choose_cases(
    database: Database, *, model: str | None, audit_only: bool, progress: Progress
) -> Sequence[_Row]:
    """The labelled cases that still have their images, oldest first."""
    query = select(*_COLUMNS, _REVIEWER.label("reviewer")).where(cases.c.image_bytes > 0)
    query = query.where(cases.c.audit == true() if audit_only else cases.c.state == "labelled")
    with database.reading() as connection:
        model = _one_of(connection.scalars(select(cases.c.model).distinct()).all(), model)
        rows = connection.execute(
            query.where(cases.c.model == model).order_by(cases.c.number)
        ).all()
    # Referrals are labelled first and hard images last, so only an unbroken run is a random sample.
    gap = next((place for place, row in enumerate(rows) if row.label is None), len(rows))
    if later := sum(row.label is not None for row in rows[gap:]):
        progress.warn(
            f"Left out {later:,} labelled cases that came after an open one, {rows[gap].id}: a "
            "sample with gaps is not random. Label the open audit cases, as other if need be."
        )
    if not gap:
        raise DatasetError(
            f"No {'audit ' * audit_only}case of {model!r} can be exported. Label some at /review, "
            "and export them within --keep-days."
        )
    return rows[:gap]


def write_cases(
    database: Database,
    rows: Sequence[_Row],
    folder: Path,
    *,
    audit_only: bool,
    progress: Progress,
) -> Written:
    written = Written(Counter(), all(map(is_class_folder_name, {row.label for row in rows})))
    prefix = "audit-" if audit_only else SELECTED_PREFIX
    with (
        (folder / TABLE).open("x", encoding="utf-8-sig", newline="") as table,
        progress.steps("Writing images", len(rows)) as advance,
    ):
        (write := csv_writer(table))(_HEADER)
        for row in rows:
            advance(1)
            try:
                data = _readable_alone(read_image(database, row.id))
            except ImageGoneError:  # A running server has deleted it meanwhile.
                continue
            format = format_of(data)
            name = f"{prefix}{row.id}.{_SUFFIXES.get(format, format.lower())}"
            path = Path(row.label, name) if written.has_class_folders else Path(name)
            (folder / path.parent).mkdir(exist_ok=True)
            (folder / path).write_bytes(data)
            received = datetime.fromtimestamp(row.created, UTC).isoformat(timespec="seconds")
            about = row.source, row.audit, row.id, row.request_id, received, row.reviewer
            write([f"./{path.as_posix()}", row.label, *about])  # So no path starts like a formula.
            written.counts[row.label] += 1
    return written


def _readable_alone(image: StoredImage) -> bytes:
    """A data set has no place for a request's `frame` or `channels`, so those become PNGs."""
    has_channels = image.channels is not None and format_of(image.data) == "NPY"
    return as_png(image) if has_channels or image.frame is not None else image.data


def _one_of(stored: Sequence[str], named: str | None) -> str:
    if not stored:
        raise DatasetError("The review store has no cases yet.")
    if named is None and len(stored) == 1:
        return stored[0]
    if named is None or named not in stored:
        raise UsageError(f"The store has cases of {some_of(sorted(stored))}. Pass one as --model.")
    return named

"""Writes a store's labelled cases as a data set: a folder for each class, and a table."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Connection, Row, func, select

from demur.datasets.exports import AUDIT_PREFIX, SELECTED_PREFIX, TABLE
from demur.datasets.folders import is_class_folder_name
from demur.datasets.headings import heading_key
from demur.images.formats import extension_of
from demur.progress import Progress
from demur.review.database import Database
from demur.review.errors import ImageGoneError
from demur.review.lookups import read_image
from demur.review.pictures import without_tags
from demur.review.tables import answers, cases, labels, models
from demur.schema.errors import DatasetError, ImageError, UsageError
from demur.schema.manifest import BY_LABEL
from demur.text import csv_writer, some_of

_Row: TypeAlias = Row[*tuple[Any, ...]]
_CASES = select(*cases.c["id", "version", "source", "group_hash", "audit", "request_id", "created"])
_KEEP_MORE = "To keep more, serve with a higher --keep-days or --max-review-bytes."


class Wanted(NamedTuple):
    model: str | None
    version: str | None
    audit_only: bool
    since: float
    before: float


class Chosen(NamedTuple):
    rows: Sequence[_Row]
    is_random: bool
    site_columns: list[str]
    """What the model's own data called a request's `source`."""


def choose_cases(database: Database, wanted: Wanted, progress: Progress) -> Chosen:
    """The labelled cases that still have their images, of versions that share their classes."""
    audit_only = wanted.audit_only
    with database.reading() as connection:
        model = _one_of(connection.scalars(select(cases.c.model).distinct()).all(), wanted.model)
        versions = _versions(connection, model, wanted.version, progress)
        label = cases.c.audit_label if audit_only else cases.c.label
        giver = select(labels.c.reviewer).where(labels.c.case_number == cases.c.number)
        giver = giver.where(labels.c.label == label).order_by(labels.c.number.desc()).limit(1)
        query = _CASES.add_columns(
            label.label("label"), giver.scalar_subquery().label("reviewer"), cases.c.image_bytes
        ).where(cases.c.model == model, cases.c.version.in_(each.version for each in versions))
        # A group goes by its first image, so that no patient is on both sides of a time.
        is_member = cases.c.group_hash.is_not(None)
        firsts = select(cases.c.group_hash, func.min(cases.c.created).label("time")).where(
            is_member
        )
        groups = firsts.group_by(cases.c.group_hash).subquery()
        query = query.outerjoin(groups, groups.c.group_hash == cases.c.group_hash)
        began = func.coalesce(groups.c.time, cases.c.created)
        query = query.where(began >= wanted.since, began < wanted.before)
        if audit_only:
            query = query.where(cases.c.turn > 0).order_by(cases.c.turn)
        else:
            query = query.where(label.is_not(None)).order_by(cases.c.number)
        rows = connection.execute(query).all()
    if not (rows := (_random_sample if audit_only else _with_images)(rows, progress)):
        raise DatasetError(
            f"No {'audit ' * audit_only}case of {model!r} can be exported. Label some at /review, "
            "export them before they are deleted, and check any --since or --before."
        )
    sites = {heading_key(v.strata): v.strata for v in versions if v.strata not in (None, BY_LABEL)}
    return Chosen(rows, audit_only, [*sites.values()])


def _versions(
    connection: Connection, model: str, named: str | None, progress: Progress
) -> list[_Row]:
    """Those with the classes of the one named, or else of the latest. `other` depends on them."""
    stored = {v.version: v for v in connection.execute(select(models).filter_by(model=model))}
    latest = select(answers.c.version).filter_by(model=model).order_by(answers.c.number.desc())
    if named and named not in stored:
        raise UsageError(f"The store has {model!r} at {some_of([*stored])}. Pass one as --version.")
    classes = set(stored[named or connection.scalar(latest.limit(1))].classes)
    others = [version for version, each in stored.items() if set(each.classes) != classes]
    if others and not named:
        progress.warn(
            f"Left out the cases of {some_of(others)}, whose classes differ from those of the "
            "latest version. To export them apart, pass --version."
        )
    return [each for version, each in stored.items() if version not in others]


def _with_images(rows: Sequence[_Row], progress: Progress) -> Sequence[_Row]:
    kept = [row for row in rows if row.image_bytes]
    if gone := len(rows) - len(kept):
        progress.warn(f"Left out {gone:,} labelled cases whose images are deleted. {_KEEP_MORE}")
    return kept


def _random_sample(in_turn: Sequence[_Row], progress: Progress) -> Sequence[_Row]:
    """What a case shows decides if it lacks an image or a label, so no gap may be closed up."""
    lost = max((row.created for row in in_turn if not row.image_bytes), default=0)
    units: dict[str, _Row] = {}
    for row in in_turn:
        if row.created > lost:
            units.setdefault(row.group_hash or row.id, row)
    rows = [*units.values()]
    if older := sum(row.created <= lost and row.label is not None for row in in_turn):
        progress.warn(
            f"The images of the oldest audit cases are deleted, so {older:,} labelled ones are "
            "left out. This export does not extend an earlier one, so it is a new try at a "
            f"certificate. {_KEEP_MORE}"
        )
    gap = next((place for place, row in enumerate(rows) if row.label is None), len(rows))
    if later := sum(row.label is not None for row in rows[gap:]):
        progress.warn(
            f"Left out {later:,} labelled cases that came after a skipped one, {rows[gap].id}: a "
            "sample with gaps is not random. Label the skipped audit cases. Label one other only "
            "if it is of no class: that counts as an error if the model accepts it."
        )
    return rows[:gap]


def write_cases(
    database: Database, chosen: Chosen, folder: Path, *, progress: Progress
) -> Counter[str]:
    """Return the count of each label. Only the owner and the owner's group can read the files."""
    has_class_folders = all(map(is_class_folder_name, {row.label for row in chosen.rows}))
    prefix, records = AUDIT_PREFIX if chosen.is_random else SELECTED_PREFIX, []
    enhanced: list[str] = []
    with progress.steps("Writing images", len(chosen.rows)) as advance:
        for row in chosen.rows:
            advance(1)
            try:
                data, is_enhanced = without_tags(read_image(database, row.id))
            except ImageGoneError:  # A running server has deleted it meanwhile.
                continue
            except ImageError as error:  # Such as for a codec that only the server has.
                progress.warn(f"Left out the case {row.id}. {error}")
                continue
            if is_enhanced:
                enhanced.append(row.id)
                if chosen.is_random:  # It is no sample of what a model can now be sent.
                    continue
            name = f"{prefix}{row.id}.{extension_of(data)}"
            path = Path(row.label, name) if has_class_folders else Path(name)
            (folder / path.parent).mkdir(0o750, exist_ok=True)
            with open(folder / path, "xb", opener=_private) as file:
                file.write(data)
            records.append(_record(row, path, chosen.site_columns))
    if enhanced:
        fate = "left out of an audit sample" if chosen.is_random else "written as /review shows it"
        progress.warn(
            f"An earlier release took images that demur now refuses: {len(enhanced):,} "
            f"({some_of(enhanced)}). Each is {fate}. The store still has the files as sent."
        )
    if not records:
        raise DatasetError(f"Every image was left out, or deleted during the export. {_KEEP_MORE}")
    if all(record["group"] == record["case"] for record in records):
        for record in records:
            del record["group"]
    with open(folder / TABLE, "x", encoding="utf-8-sig", newline="", opener=_private) as table:
        (write := csv_writer(table))(records[0])
        for record in records:
            write(record.values())
    return Counter(record["label"] for record in records)


def _record(row: _Row, path: Path, site_columns: list[str]) -> dict[str, Any]:
    record = {
        "path": f"./{path.as_posix()}",  # So that none starts like a formula.
        "label": row.label,
        "source": row.source,
        "audit": row.audit,
        "case": row.id,
        "request_id": row.request_id,
        "received": datetime.fromtimestamp(row.created, UTC).isoformat(timespec="seconds"),
        "reviewer": row.reviewer,
        "group": row.group_hash or row.id,
    }
    taken = set(map(heading_key, record))
    return record | {name: row.source for name in site_columns if heading_key(name) not in taken}


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o640)


def _one_of(stored: Sequence[str], named: str | None) -> str:
    if not stored:
        raise DatasetError("The review store has no cases yet.")
    if named is None and len(stored) == 1:
        return stored[0]
    if named is None or named not in stored:
        raise UsageError(f"The store has cases of {some_of(sorted(stored))}. Pass one as --model.")
    return named

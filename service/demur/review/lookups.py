"""Reads cases from the store."""

import json
import re
from collections.abc import Sequence
from time import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, exists, func, select

from demur.images import Channels
from demur.review.cases import Case, CaseDetail, CasePage, CaseState, Priority, RecentCases, State
from demur.review.database import Database
from demur.review.errors import ImageGoneError, UnknownCaseError
from demur.review.tables import answers, cases, images, labels, models

CASES_WITH_MODELS = select(cases, *models.c["classes", "window"]).join(
    models, (models.c.model == cases.c.model) & (models.c.version == cases.c.version)
)


class StoredImage(NamedTuple):
    """A file as it was sent, and how the model read it."""

    data: bytes
    frame: int | None
    channels: Channels | None
    window: tuple[float, float] | None


class Backlog(NamedTuple):
    cases: int
    oldest_seconds: float


def find_case(connection: Connection, id: str) -> Row[Any]:
    named = CASES_WITH_MODELS.where(cases.c.id == id)
    if re.fullmatch("[0-9a-f]{32}", id) and (row := connection.execute(named).one_or_none()):
        return row
    raise UnknownCaseError


def labels_of(connection: Connection, number: int) -> Sequence[Row[Any]]:
    history = select(labels).where(labels.c.case_number == number).order_by(labels.c.number)
    return connection.execute(history).all()


def describe(connection: Connection, row: Row[Any]) -> CaseDetail:
    answer = None
    if not row.audit:
        given = select(*answers.c["number", "answer"]).where(answers.c.case_number == row.number)
        answer = json.loads(min(connection.execute(given)).answer)
    given_labels = [each._asdict() for each in labels_of(connection, row.number)]
    return CaseDetail.model_validate(_fields(row) | {"labels": given_labels, "answer": answer})


def read_case(database: Database, id: str) -> CaseDetail:
    with database.reading() as connection:
        return describe(connection, find_case(connection, id))


def read_state(database: Database, id: str) -> CaseState:
    with database.reading() as connection:
        return CaseState.model_validate(find_case(connection, id)._asdict())


def read_image(database: Database, id: str) -> StoredImage:
    with database.reading() as connection:
        row = find_case(connection, id)
        file = select(images.c.data).join(cases).where(cases.c.image_sha256 == row.image_sha256)
        data = connection.scalar(file.limit(1)) if row.image_bytes else None
    if data is None:
        raise ImageGoneError
    return StoredImage(data, row.frame, row.channels, row.window and tuple(row.window))


def list_cases(database: Database, *, state: State | None, after: int, limit: int) -> CasePage:
    """A page of cases, oldest first."""
    query = select(cases).where(cases.c.number > after).order_by(cases.c.number).limit(limit + 1)
    with database.reading() as connection:
        rows = connection.execute(query.where(cases.c.state == state) if state else query).all()
    return CasePage(
        cases=[Case.model_validate(_fields(row)) for row in rows[:limit]],
        next=str(rows[limit - 1].number) if len(rows) > limit else None,
    )


def recent_cases(database: Database, *, reviewer: str, limit: int) -> RecentCases:
    """The cases whose standing label is this reviewer's."""
    later = labels.alias()
    is_replaced = exists().where(
        later.c.case_number == labels.c.case_number, later.c.number > labels.c.number
    )
    query = CASES_WITH_MODELS.join(labels, labels.c.case_number == cases.c.number)
    query = query.where(labels.c.reviewer == reviewer, labels.c.label.is_not(None), ~is_replaced)
    with database.reading() as connection:
        rows = connection.execute(query.order_by(labels.c.number.desc()).limit(limit)).all()
        return RecentCases(cases=[describe(connection, row) for row in rows])


def read_backlog(database: Database) -> dict[Priority, Backlog]:
    backlog, counts = {}, database.totals().open
    with database.reading() as connection:
        for priority, count in counts.items():
            waiting = cases.c.state == "open", cases.c.priority == priority.value
            first = select(func.min(cases.c.number)).where(*waiting).scalar_subquery()
            created = connection.scalar(select(cases.c.created).where(cases.c.number == first))
            backlog[priority] = Backlog(count, max(0, time() - created) if created else 0)
    return backlog


def _fields(row: Row[Any]) -> dict[str, Any]:
    return row._asdict() | {"urgent": row.priority == Priority.urgent}

"""Deletes images, for their age or to make room. A case that someone waits for keeps its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from time import time
from typing import Any, Literal, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, FromClause, Row, bindparam, exists, select

from demur.review import turns
from demur.review.cases import Priority
from demur.review.database import DAY, Database, Totals
from demur.review.tables import cases, draws, images

Cause: TypeAlias = Literal["age", "room"]
_Row: TypeAlias = Row[*tuple[Any, ...]]
_AT_ONCE = 500
_HOLDING = select(
    *cases.c["number", "state", "turn", "image_sha256", "image_received", "image_bytes"]
).where(cases.c.image_received.is_not(None))
_OLDEST_FIRST = _HOLDING.order_by(cases.c.image_received)
_LET_GO = cases.update().where(cases.c.number == bindparam("which"))


class Deleted(NamedTuple):
    cause: Cause
    is_labelled: bool


def expire(database: Database) -> Counter[Deleted]:
    """Delete some of the images that are past their time: few, since other writes wait."""
    if (days := database.totals().keep_days) is None:
        return Counter()
    until = time() - days * DAY
    old = [
        _OLDEST_FIRST.where(kind, cases.c.image_received <= until).limit(_AT_ONCE)
        for kind in (_is_labelled(cases), _is_only_for_audit(cases))
    ]
    with database.reading() as connection:
        due = *old, select(draws).where(draws.c.time <= until)
        if not any(connection.execute(query.limit(1)).first() for query in due):
            return Counter()
    with database.backend.using_reserve():
        database.checkpoint()
        with database.writing() as (connection, totals):
            turns.leave(connection, totals, until=until)
            found = [row for query in old for row in connection.execute(query).all()]
            rows: list[_Row] = []
            size = 0
            for row in found:
                if rows and (size + row.image_bytes) > database.backend.spare_bytes // 2:
                    break
                rows.append(row)
                size += row.image_bytes
            deleted = _let_go(connection, totals, rows, "age")
        database.check()  # The log still holds the images, until this empties it.
    return deleted


def make_room(
    connection: Connection, totals: Totals, size: int, *, for_audit: bool
) -> Counter[Deleted]:
    """Free `size` bytes, or delete nothing. One audit image never displaces another."""
    files: set[str] = set()
    for row in _spare_files(connection, with_audit=bool(totals.open_audit) and not for_audit):
        if row.image_sha256 not in files:
            files.add(row.image_sha256)
            if (size := size - row.image_bytes) <= 0:
                break
    else:
        return Counter()
    rows = connection.execute(_HOLDING.where(cases.c.image_sha256.in_(files))).all()
    if lost := [row.image_received for row in rows if row.state == "open" and row.turn is None]:
        turns.leave(connection, totals, until=max(lost))
    return _let_go(connection, totals, rows, "room")


def _spare_files(connection: Connection, *, with_audit: bool) -> Iterator[_Row]:
    """Labelled images first, oldest first, but no file that a waiting case shares."""
    other, kinds = cases.alias(), [_is_labelled, _is_only_for_audit][: 1 + with_audit]
    shared = exists().where(other.c.image_sha256 == cases.c.image_sha256, other.c.state == "open")
    for kind in kinds:
        shared = shared.where(~kind(other))
        spare, start = _OLDEST_FIRST.where(kind(cases), ~shared).limit(_AT_ONCE), 0
        while rows := connection.execute(spare.offset(start)).all():
            yield from rows
            start += len(rows)


def _is_labelled(table: FromClause) -> ColumnElement[bool]:
    return table.c.state == "labelled"


def _is_only_for_audit(table: FromClause) -> ColumnElement[bool]:
    """Open, but nobody waits for it, and no reviewer is looking at it."""
    is_free = (table.c.state == "open") & (table.c.leased_until <= time())
    return is_free & (table.c.priority == Priority.audit.value)


def _let_go(
    connection: Connection, totals: Totals, rows: Sequence[_Row], cause: Cause
) -> Counter[Deleted]:
    """A file is deleted when the last case that shows it lets go."""
    if not rows:
        return Counter()
    totals.open_audit -= sum(row.state == "open" for row in rows)
    changes = [
        {"which": row.number, "state": "expired" if row.state == "open" else row.state}
        | {"image_received": None, "image_bytes": 0}
        for row in rows
    ]
    connection.execute(_LET_GO, changes)
    sizes = {row.image_sha256: row.image_bytes for row in rows}
    other = cases.alias()
    is_held = exists().where(other.c.image_sha256 == cases.c.image_sha256, other.c.image_bytes > 0)
    files = select(*cases.c["number", "image_sha256"]).join(images)
    unheld = connection.execute(files.where(cases.c.image_sha256.in_(sizes), ~is_held)).all()
    totals.image_bytes -= sum(sizes[sha256] for _, sha256 in unheld)
    connection.execute(images.delete().where(images.c.case_number.in_(n for n, _ in unheld)))
    return Counter(Deleted(cause, row.state == "labelled") for row in rows)

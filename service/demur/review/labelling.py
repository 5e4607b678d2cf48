"""Hands out open cases, one reviewer at a time, and records their labels."""

import secrets
from collections.abc import Collection
from time import time
from typing import Any

from sqlalchemy import Connection, Row, select

from demur.monitoring.audit_sheet import class_of
from demur.review import turns
from demur.review.cases import CaseDetail, LeasedCase, Priority
from demur.review.database import DAY, Database, Totals
from demur.review.errors import ImageGoneError, LeaseLostError
from demur.review.lookups import describe, find_case, labels_of
from demur.review.tables import cases, labels
from demur.schema.errors import DatasetError, UsageError

# A waiting audit case gets every fourth lease, or every tenth while urgent ones wait.
_PASSES_ALLOWED = {Priority.urgent: 9, Priority.referred: 3, Priority.audit: 0}


class Labelling:
    """A lease stays on its case until another replaces it, so a late label is lost only then."""

    def __init__(self, database: Database, *, lease_seconds: float) -> None:
        self._database = database
        self._lease_seconds = lease_seconds

    def lease(self, *, skip: Collection[str] = (), lease: str | None = None) -> LeasedCase | None:
        """Lease the open case whose turn it is, but none of `skip`.

        A caller that names the `lease` may ask again after a lost reply, and gets the same case.
        """
        lease = lease or secrets.token_hex(16)
        held = select(cases.c.id).where(cases.c.state == "open", cases.c.lease == lease)
        with self._database.writing() as (connection, totals):
            id = connection.scalar(held.where(cases.c.id.not_in(skip)))
            if (id := id or _choose(connection, totals, skip)) is None:
                return None
            return self._hold(connection, totals, id, lease)

    def renew(self, id: str, *, lease: str) -> LeasedCase:
        with self._database.writing() as (connection, totals):
            _find_leased(connection, id, lease)
            return self._hold(connection, totals, id, lease)

    def release(self, id: str, *, lease: str) -> None:
        with self._database.writing() as (connection, _):
            _find_leased(connection, id, lease)
            _update(connection, id, leased_until=0)

    def label(self, id: str, label: str, *, reviewer: str, lease: str | None = None) -> CaseDetail:
        """Add a label. Without a lease, it overrides whoever holds or has labelled the case.

        The same request may be sent again, and then adds nothing.
        """
        with self._database.writing() as (connection, totals):
            row = _find_leased(connection, id, lease) if lease else find_case(connection, id)
            try:
                label = class_of(label, row.classes)
            except DatasetError as error:
                raise UsageError(f"The label {error}.") from None
            if row.label == label and labels_of(connection, row.number)[-1].reviewer == reviewer:
                return describe(connection, row)
            if row.state == "open":
                totals.count_open(row.priority, -1)
                if row.priority != Priority.audit and totals.keep_days:
                    # It may have waited past its image's time, and must still reach an export.
                    late = time() - totals.keep_days * DAY / 2
                    _update(connection, id, image_received=max(row.image_received, late))
            _record(connection, row, label, reviewer)
            _update(connection, id, state="labelled", lease=lease, leased_until=0)
            if row.audit:
                turns.advance(connection, totals)
            return describe(connection, find_case(connection, id))

    def undo(self, id: str, *, reviewer: str, lease: str) -> LeasedCase:
        """Withdraw the label given under `lease`, if there is one, and hold the case again."""
        with self._database.writing() as (connection, totals):
            row = _find_leased(connection, id, lease)
            if not row.image_bytes:
                raise ImageGoneError
            if row.state == "labelled":
                totals.count_open(row.priority, 1)
                _record(connection, row, None, reviewer)
                _update(connection, id, state="open")
            return self._hold(connection, totals, id, lease)

    def _hold(self, connection: Connection, totals: Totals, id: str, lease: str) -> LeasedCase:
        _update(connection, id, lease=lease, leased_until=time() + self._lease_seconds)
        return LeasedCase(
            **dict(describe(connection, find_case(connection, id))),
            lease=lease,
            lease_seconds=self._lease_seconds,
            waiting=sum(totals.open.values()),
        )


def _choose(connection: Connection, totals: Totals, skip: Collection[str]) -> str | None:
    """Each query reads the start of one index, so none slows as the store grows."""
    free = select(*cases.c["id", "priority"]).limit(1)
    free = free.where(cases.c.state == "open", cases.c.leased_until <= time())
    free = free.where(cases.c.id.not_in(skip)) if skip else free
    first = connection.execute(free.order_by(cases.c.priority, cases.c.number)).first()
    if first is None:
        return None
    # One that was skipped leaves a gap in the sample, so it is offered again before a new one.
    sampled = free.where(cases.c.turn > 0).order_by(cases.c.turn)
    id = connection.scalar(sampled)
    if totals.audit_passed_over < _PASSES_ALLOWED[first.priority]:
        totals.audit_passed_over += bool(id or totals.next_draw)
        return str(first.id)
    totals.audit_passed_over = 0
    while id is None and totals.next_draw:
        turns.advance(connection, totals, is_offered=True)
        id = connection.scalar(sampled)
    return str(id or first.id)


def _find_leased(connection: Connection, id: str, lease: str) -> Row[Any]:
    if (row := find_case(connection, id)).lease != lease:
        raise LeaseLostError
    return row


def _update(connection: Connection, id: str, /, **values: object) -> None:
    connection.execute(cases.update().where(cases.c.id == id), values)


def _record(connection: Connection, row: Row[Any], label: str | None, reviewer: str) -> None:
    values = {"case_number": row.number, "label": label, "reviewer": reviewer, "time": time()}
    connection.execute(labels.insert(), values)
    counted = turns.counted_label(labels_of(connection, row.number))
    _update(connection, row.id, label=label, audit_label=counted)

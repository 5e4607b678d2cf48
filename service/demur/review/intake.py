"""Adds cases to the store, and deletes their images when they are old."""

from collections.abc import Sequence
from time import time
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, bindparam, select

from demur.review.cases import NewCase
from demur.review.database import Database, Totals
from demur.review.errors import ReviewStoreFullError
from demur.review.tables import answers, cases, images, models

_CHANGING = ("state", "priority", "audit", "image_received", "image_bytes")
_FIND = select(*cases.c["id", "number", *_CHANGING]).where(
    cases.c.id.in_(bindparam("ids", expanding=True))
)
_UPDATE = cases.update().where(cases.c.number == bindparam("which"))
_ADD_CASES, _ADD_IMAGES = cases.insert(), images.insert()
_EXPIRED_AT_ONCE, _EXPIRED_BYTES_AT_ONCE = 500, 64 << 20
_LONGEST_REQUEST_ID = 300


class Intake:
    def __init__(self, database: Database, *, keep_days: float, max_bytes: int) -> None:
        self._database = database
        self._keep_seconds = keep_days * 86_400
        self._max_bytes = max_bytes
        self._recorded: set[tuple[str, str]] = set()
        self._add_models = database.backend.insert(models).on_conflict_do_nothing()
        self._add_answers = database.backend.insert(answers).on_conflict_do_nothing()

    def add(self, batch: Sequence[NewCase]) -> list[ReviewStoreFullError | None]:
        """Commit the cases together. Each gets None, or the reason why it was left out."""
        results: list[ReviewStoreFullError | None] = []
        with self._database.writing() as (connection, totals):
            now, ids = time(), [new.id for new in batch]
            stored = {row.id: row._asdict() for row in connection.execute(_FIND, {"ids": ids})}
            rows, image_rows, answer_rows = dict(stored), [], []
            for new in batch:
                before = rows.get(new.id)
                row = self._merged(before or _blank(new, totals.cases + 1, now), new, now)
                if room := row["image_bytes"] - (before["image_bytes"] if before else 0):
                    if totals.image_bytes + room > self._max_bytes:
                        totals.refused_bytes = room
                        results.append(ReviewStoreFullError())
                        continue
                    totals.image_bytes, totals.refused_bytes = totals.image_bytes + room, 0
                    image_rows.append({"case_number": row["number"], "data": new.upload.data})
                _recount(totals, before, row)
                rows[new.id] = row
                answer_rows.append(_answer_row(new, row["number"], now))
                results.append(None)
            changed = [rows[id] for id in stored if rows[id] != stored[id]]
            model_rows = self._new_models(batch)
            for statement, values in (
                (self._add_models, [*model_rows.values()]),
                (_ADD_CASES, [row for id, row in rows.items() if id not in stored]),
                (_UPDATE, [{"which": r["number"]} | {n: r[n] for n in _CHANGING} for r in changed]),
                (_ADD_IMAGES, image_rows),
                (self._add_answers, answer_rows),
            ):
                if values:
                    connection.execute(statement, values)
        self._recorded.update(model_rows)
        return results

    def check(self) -> None:
        """Raise unless the store takes a write, and has room for the image that it last refused."""
        with self._database.writing() as (_, totals):
            totals.checked = time()
        if totals.image_bytes + min(totals.refused_bytes, self._max_bytes) > self._max_bytes:
            raise ReviewStoreFullError

    def expire(self) -> int:
        """Delete some of the images that are past their time, and return how many."""
        with self._database.writing() as (connection, totals):
            count = _delete_images(connection, totals, before=time() - self._keep_seconds)
        if count:
            with self._database.reading() as connection:
                self._database.backend.erase_deleted(connection)
        return count

    def _merged(self, row: dict[str, Any], new: NewCase, now: float) -> dict[str, Any]:
        """The case once it has this answer too. One that still needs a label keeps its image."""
        row = row | {
            "priority": min(row["priority"], new.priority.value),
            "audit": row["audit"] or new.audit,
        }
        # A file that comes many times in a row is not worth a write each time.
        is_recent = (row["image_received"] or 0) > now - self._keep_seconds / 100
        if row["state"] != "labelled" and not (row["image_bytes"] and is_recent):
            row |= {"state": "open", "image_received": now, "image_bytes": len(new.upload.data)}
        return row

    def _new_models(self, batch: Sequence[NewCase]) -> dict[tuple[str, str], dict[str, Any]]:
        return {
            (info.name, info.version): {
                "model": info.name,
                "version": info.version,
                "classes": info.classes,
                "critical": info.critical,
                "window": info.preprocessing.window,
            }
            for info in (new.model for new in batch)
            if (info.name, info.version) not in self._recorded
        }


def _blank(new: NewCase, number: int, now: float) -> dict[str, Any]:
    return {
        "number": number,
        "id": new.id,
        # PostgreSQL takes no NUL, and one caller's id must not fail a whole batch.
        "request_id": new.answer["id"][:_LONGEST_REQUEST_ID].replace("\0", "\ufffd"),
        "model": new.model.name,
        "version": new.model.version,
        "image_sha256": new.upload.sha256,
        "frame": new.upload.frame,
        "channels": new.upload.channels,
        "source": new.upload.source,
        "created": now,
        "audit": new.audit,
        "priority": new.priority.value,
        "state": "open",
        "leased_until": 0,
        "image_received": None,
        "image_bytes": 0,
    }


def _recount(totals: Totals, before: dict[str, Any] | None, after: dict[str, Any]) -> None:
    totals.cases += before is None
    for row, change in ((before, -1), (after, 1)):
        if row and row["state"] == "open":
            totals.count_open(row["priority"], change)


def _answer_row(new: NewCase, case_number: int, now: float) -> dict[str, Any]:
    return {
        "case_number": case_number,
        "model": new.model.name,
        "version": new.model.version,
        "risk": new.certificate.risk if new.certificate else 0,
        "critical_risk": new.certificate.critical_risk if new.certificate else None,
        "audit": new.audit,
        "accepted_as": new.answer["label"],
        "time": now,
        "answer": to_json(new.answer).decode(),
    }


def _delete_images(connection: Connection, totals: Totals, *, before: float) -> int:
    """Delete few enough that the writes which wait for this one are not held up for long."""
    old = select(*cases.c["number", "state", "priority", "image_bytes"])
    old = old.where(cases.c.image_received < before).order_by(cases.c.image_received)
    changes, freed = [], 0
    for number, state, priority, size in connection.execute(old.limit(_EXPIRED_AT_ONCE)).all():
        if state == "open":
            totals.count_open(priority, -1)
            state = "expired"
        changes.append({"which": number, "state": state, "image_received": None, "image_bytes": 0})
        if (freed := freed + size) >= _EXPIRED_BYTES_AT_ONCE:
            break
    if changes:
        totals.image_bytes -= freed
        connection.execute(_UPDATE, changes)
        numbers = [each["which"] for each in changes]
        connection.execute(images.delete().where(images.c.case_number.in_(numbers)))
    return len(changes)

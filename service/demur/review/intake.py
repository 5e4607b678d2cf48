"""Adds cases to the store."""

from collections import Counter
from collections.abc import Callable, Sequence
from time import time
from typing import Any, Literal, TypeAlias

from pydantic_core import to_json
from sqlalchemy import Connection, bindparam, select

from demur.review import turns
from demur.review.cases import NewCase, Priority
from demur.review.database import DAY, Database, Totals
from demur.review.deletion import Deleted, make_room
from demur.review.hashes import group_hash
from demur.review.tables import answers, cases, draws, images, models

Stored: TypeAlias = Literal["whole", "without its draw", "no room"]
_CHANGING = ("state", "priority", "audit", "group_hash", "image_received", "image_bytes")
_FIND = select(*cases.c["id", "number", *_CHANGING]).where(
    cases.c.id.in_(bindparam("ids", expanding=True))
)
_FIND_FILES = (
    select(cases.c.image_sha256)
    .join(images)
    .where(cases.c.image_sha256.in_(bindparam("hashes", expanding=True)))
)
_UPDATE = cases.update().where(cases.c.number == bindparam("which"))
_ADD_CASES, _ADD_IMAGES = cases.insert(), images.insert()
_LONGEST_REQUEST_ID = 300


class Intake:
    """`on_delete` hears of the images that went to make room."""

    def __init__(
        self, database: Database, on_delete: Callable[[Counter[Deleted]], object] = lambda _: None
    ) -> None:
        self._database, self._on_delete = database, on_delete
        self._recorded: set[tuple[str, str]] = set()
        insert = database.backend.insert
        self._add_answers = insert(answers).on_conflict_do_nothing()
        self._add_draws = insert(draws).on_conflict_do_nothing()
        add_models = insert(models)  # The first schema did not record a model's strata.
        self._add_models = add_models.on_conflict_do_update(
            index_elements=["model", "version"], set_={"strata": add_models.excluded.strata}
        )

    def add(self, batch: Sequence[NewCase]) -> list[Stored]:
        """Commit the cases together, and say what became of each."""
        results: list[Stored] = ["whole"] * len(batch)
        deleted: Counter[Deleted] = Counter()
        with self._database.writing() as (connection, totals):
            if model_rows := self._new_models(batch):
                connection.execute(self._add_models, [*model_rows.values()])
            if self._insert(connection, totals, batch, limit=totals.max_bytes):
                results = [self._squeeze_in(connection, totals, new, deleted) for new in batch]
            if totals.next_draw is None and any(new.audit for new in batch):
                turns.advance(connection, totals)
        self._recorded.update(model_rows)
        self._on_delete(deleted)
        return results

    def _squeeze_in(
        self, connection: Connection, totals: Totals, new: NewCase, deleted: Counter[Deleted]
    ) -> Stored:
        # A store that is over a limit which was lowered stops growing, and loses nothing at once.
        limit = max(totals.max_bytes, totals.image_bytes)
        if not (lacking := self._insert(connection, totals, [new], limit=limit)):
            return "whole"
        gone = make_room(connection, totals, lacking, for_audit=new.priority == Priority.audit)
        if not gone:
            return "no room"
        deleted += gone
        # An accepted image would not have got in, so drawing this one would skew the sample.
        is_drawn = new.audit and Deleted("room", is_labelled=False) not in gone
        self._insert(connection, totals, [new._replace(audit=is_drawn)], limit=limit)
        return "whole" if is_drawn == new.audit else "without its draw"

    def _insert(
        self, connection: Connection, totals: Totals, batch: Sequence[NewCase], *, limit: int
    ) -> int:
        """Write all the cases, or none. Return the bytes by which they would pass `limit`."""
        now, ids, hashes = time(), [n.id for n in batch], [n.upload.sha256 for n in batch]
        stored = {row.id: row._asdict() for row in connection.execute(_FIND, {"ids": ids})}
        files = set(connection.scalars(_FIND_FILES, {"hashes": hashes}))
        rows, image_rows, answer_rows, draw_rows = dict(stored), [], [], []
        for new in batch:
            before = rows.get(new.id) or _blank(
                new, totals.cases + len(rows) - len(stored) + 1, now
            )
            row = rows[new.id] = self._merged(before, new, totals, now)
            if row["image_bytes"] and new.upload.sha256 not in files:
                files.add(new.upload.sha256)
                image_rows.append({"case_number": row["number"], "data": new.upload.data})
            answer_rows.append(_answer_row(new, row["number"], now))
            if new.audit:
                draw_rows.append(_draw_row(new, row, now))
        if size := sum(len(row["data"]) for row in image_rows):
            if totals.image_bytes + size > limit:
                return totals.image_bytes + size - limit
            self._database.backend.require_room(connection, size)
        totals.image_bytes += size
        for id, row in rows.items():
            _recount(totals, stored.get(id), row)
        changed = [rows[id] for id in stored if rows[id] != stored[id]]
        for statement, values in (
            (_ADD_CASES, [row for id, row in rows.items() if id not in stored]),
            (_UPDATE, [{"which": r["number"]} | {n: r[n] for n in _CHANGING} for r in changed]),
            (_ADD_IMAGES, image_rows),
            (self._add_answers, answer_rows),
            (self._add_draws, draw_rows),
        ):
            if values:
                connection.execute(statement, values)
        return 0

    def _merged(
        self, row: dict[str, Any], new: NewCase, totals: Totals, now: float
    ) -> dict[str, Any]:
        """The case once it has this answer too. One that still needs a label keeps its image."""
        group = new.upload.group and group_hash(new.upload.group, secret=self._database.secret)
        row = row | {
            "priority": min(row["priority"], new.priority.value),
            "audit": row["audit"] or new.audit,
            "group_hash": row["group_hash"] or group,
        }
        # A file that comes many times in a row is not worth a write each time.
        is_recent = (row["image_received"] or 0) > now - (totals.keep_days or 1) * DAY / 100
        if row["state"] != "labelled" and not is_recent:
            row |= {"state": "open", "image_received": now, "image_bytes": len(new.upload.data)}
        return row

    def _new_models(self, batch: Sequence[NewCase]) -> dict[tuple[str, str], dict[str, Any]]:
        return {
            (info.name, info.version): {
                "model": info.name,
                "version": info.version,
                "classes": info.grades or info.classes,
                "critical": info.critical,
                "window": info.preprocessing.window,
                "strata": info.strata,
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
        "group_hash": None,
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


def _draw_row(new: NewCase, case: dict[str, Any], now: float) -> dict[str, Any]:
    """Only a group's first image takes a place, so a large group's turn comes no sooner."""
    group = case["group_hash"]
    unit = f"{group} {new.model.version} {new.model.name}" if group else new.id
    since = case["image_received"] if case["state"] == "open" else now  # The two expire together.
    return {"unit": unit, "case_number": case["number"], "time": since}

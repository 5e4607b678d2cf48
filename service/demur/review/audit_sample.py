"""Follows the audit sample of one model version in the store, for the live monitor."""

from array import array
from bisect import bisect_left
from collections.abc import Collection
from threading import Lock
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import Row, func, select, true

from demur.claims.outcomes import critical_outcome, error_outcome
from demur.claims.sequential import Reading, read_monitor
from demur.review.database import Database
from demur.review.tables import answers, cases, labels
from demur.schema.manifest import Certificate

_ROWS_AT_ONCE = 10_000
_COLUMNS = select(*answers.c["number", "model", "version", "audit", "risk", "accepted_as"])
_ANSWERS = _COLUMNS.add_columns(cases.c.label).join(cases)


class Monitor(BaseModel):
    model: str
    version: str
    risk: Reading = Field(description="Wrong labels, among accepted images.")
    critical: Reading | None = Field(
        description="Misses, among truly critical images. Null without a critical bound."
    )


class _Outcomes:
    """The answers under one certificate, in the order drawn."""

    def __init__(self) -> None:
        self.numbers = array("q")
        self.errors, self.misses = bytearray(), bytearray()
        self.monitor: Monitor | None = None


class AuditSample:
    """Thread-safe. After the first, a reading fetches only new answers and new labels."""

    def __init__(
        self, database: Database, *, model: str, version: str, critical: Collection[str]
    ) -> None:
        self._database, self._model, self._version = database, model, version
        self._critical = frozenset(critical)
        self._by_risk: dict[float, _Outcomes] = {}
        self._last_answer = 0
        self._last_label: int | None = None
        self._lock = Lock()

    def read(self, certificates: Collection[Certificate]) -> list[Monitor]:
        with self._lock:
            self._catch_up()
            return [self._judge(each) for each in certificates]

    def _judge(self, certificate: Certificate) -> Monitor:
        outcomes = self._by_risk.setdefault(certificate.risk, _Outcomes())
        if outcomes.monitor is None:
            errors, misses = (np.array(o, np.uint8) for o in (outcomes.errors, outcomes.misses))
            critical_risk = certificate.critical_risk
            outcomes.monitor = Monitor(
                model=self._model,
                version=self._version,
                risk=read_monitor(errors, level=certificate.risk),
                critical=read_monitor(misses, level=critical_risk) if critical_risk else None,
            )
        return outcomes.monitor

    def _catch_up(self) -> None:
        """Writes commit in the order of their numbers, so nothing can appear behind a cursor."""
        own = _ANSWERS.where(
            answers.c.model == self._model,
            answers.c.version == self._version,
            answers.c.audit == true(),
        )
        with self._database.reading() as connection:
            last_label = connection.scalar(select(func.max(labels.c.number))) or 0
            if self._last_label is None:
                self._last_label = last_label
            while rows := connection.execute(
                own.where(answers.c.number > self._last_answer)
                .order_by(answers.c.number)
                .limit(_ROWS_AT_ONCE)
            ).all():
                for row in rows:
                    self._note(row)
                self._last_answer = rows[-1].number
            if last_label > self._last_label:
                since = labels.c.number.between(self._last_label + 1, last_label)
                relabelled = answers.c.case_number.in_(select(labels.c.case_number).where(since))
                # Narrowed here, because the planner would walk the whole version's index instead.
                wanted = self._model, self._version, True
                for row in connection.execute(_ANSWERS.where(relabelled)).all():
                    is_read = row.number <= self._last_answer
                    if is_read and (row.model, row.version, row.audit) == wanted:
                        self._note(row)
                self._last_label = last_label

    def _note(self, row: Row[*tuple[Any, ...]]) -> None:
        number, _, _, _, risk, accepted_as, truth = row
        if (outcomes := self._by_risk.get(risk)) is None:
            outcomes = self._by_risk[risk] = _Outcomes()
        place = bisect_left(outcomes.numbers, number)
        if place == len(outcomes.numbers):
            outcomes.numbers.append(number)
        here = slice(place, place + 1)
        outcomes.errors[here] = [error_outcome(accepted_as, truth)]
        outcomes.misses[here] = [critical_outcome(accepted_as, truth, self._critical)]
        outcomes.monitor = None

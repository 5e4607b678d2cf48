"""Follows the audit sample of one model version in the store, for the live monitor."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Row, func, select, true

from demur.claims.outcomes import LiveUnit, Outcomes
from demur.monitoring.log_reader import LoggedAnswer
from demur.monitoring.monitor import Readings, read_claims
from demur.review.database import Database
from demur.review.tables import answers, cases, labels
from demur.schema.manifest import Certified, Policy

_ROWS_AT_ONCE = 10_000
_COLUMNS = select(
    *answers.c["number", "case_number", "model", "version", "audit", "risk", "answer"]
)
_ANSWERS = _COLUMNS.add_columns(cases.c.label).join(cases)
_decode = msgspec.json.Decoder(LoggedAnswer).decode


class AuditSample:
    """Thread-safe. After the first, a reading fetches only new answers and new labels."""

    def __init__(
        self, database: Database, model: str, version: str, classes: Sequence[str], policy: Policy
    ) -> None:
        self._database, self._model, self._version = database, model, version
        self._classes, self._critical = classes, policy.critical_mask(classes)
        self._outcomes = Outcomes.of_live([], classes, self._critical)
        self._rows = np.empty((0, 3))
        """Each answer's number, case and risk, in the order drawn."""
        self._readings: dict[object, Readings] = {}
        self._last_answer = 0
        self._last_label: int | None = None
        self._lock = Lock()

    def read(self, certified: Sequence[Certified]) -> list[Readings]:
        with self._lock:
            self._catch_up()
            return [self._judge(each) for each in certified]

    def _judge(self, claims: Certified) -> Readings:
        rule, risk = claims[None].rule, claims[None].risk
        if (rule, risk) not in self._readings:
            _, case_numbers, risks = self._rows.T
            # A rule that no risk changes counts each case once, whichever risks it was sent under.
            once = np.sort(np.unique(case_numbers, return_index=True)[1])
            outcomes = self._outcomes.take(once if risk is None else risks == risk)
            self._readings[rule, risk] = read_claims(claims, outcomes)
        return self._readings[rule, risk]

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
                self._outcomes = self._outcomes.followed_by(self._table(rows))
                self._rows = np.vstack(
                    [self._rows, [(r.number, r.case_number, r.risk) for r in rows]]
                )
                self._last_answer = rows[-1].number
            if last_label > self._last_label:
                since = labels.c.number.between(self._last_label + 1, last_label)
                relabelled = answers.c.case_number.in_(select(labels.c.case_number).where(since))
                # Narrowed here, because the planner would walk the whole version's index instead.
                rows = [
                    row
                    for row in connection.execute(_ANSWERS.where(relabelled))
                    if (row.model, row.version, row.audit) == (self._model, self._version, True)
                    and row.number <= self._last_answer
                ]
                places = self._rows[:, 0].searchsorted([row.number for row in rows])
                self._outcomes.labels[places] = self._table(rows).labels
                self._last_label = last_label

    def _table(self, rows: Sequence[Row[*tuple[Any, ...]]]) -> Outcomes:
        """The outcomes of rows that are new or have changed, which outdate the readings."""
        if rows:
            self._readings.clear()
        units: list[LiveUnit] = [_decode(row.answer).unit(row.label) for row in rows]
        return Outcomes.of_live(units, self._classes, self._critical)

"""Follows the audit sample of one model version in the store, for the live monitor."""

from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple, get_args

import msgspec
from sqlalchemy import CompoundSelect, func, select, true, union

from demur.claims.outcomes import LiveUnit, Outcomes
from demur.monitoring.log_reader import LoggedVerdict
from demur.monitoring.monitor import Readings, read_claims
from demur.review.cases import State
from demur.review.database import Database
from demur.review.tables import answers, cases, labels, totals
from demur.schema.manifest import Certified, Policy

_JOINED = (
    select(*answers.c["number", "model", "version", "audit", "risk", "answer"])
    .add_columns(*cases.c["id", "group_hash", "turn", "audit_label"])
    .join(cases)
    .where(cases.c.turn > 0)
)
_PROGRESS = select(
    totals.c.turns,
    *(select(func.coalesce(func.max(t.c.number), 0)).scalar_subquery() for t in (labels, answers)),
)
_decode = msgspec.json.Decoder(LoggedVerdict).decode


class _Progress(NamedTuple):
    """Writes commit in the order of their numbers, so nothing can appear behind these."""

    turn: int
    label: int
    answer: int


class _Entry(NamedTuple):
    turn: int
    number: int
    group: str
    """The case's id, if its request named none."""
    risk: float
    unit: LiveUnit


class AuditSample:
    """Thread-safe. After the first, a reading fetches only what has changed."""

    def __init__(
        self, database: Database, model: str, version: str, classes: Sequence[str], policy: Policy
    ) -> None:
        self._database, self._model, self._version = database, model, version
        self._classes, self._policy = classes, policy
        self._is_own = answers.c.model == model, answers.c.version == version
        self._entries: dict[int, _Entry] = {}
        self._readings: dict[object, Readings] = {}
        self._progress: _Progress | None = None
        self._lock = Lock()

    def read(self, certified: Sequence[Certified]) -> list[Readings]:
        with self._lock:
            self._catch_up()
            return [self._judge(each) for each in certified]

    def _judge(self, claims: Certified) -> Readings:
        """A group counts once, and so does a case that was sent under several risks."""
        rule, risk = claims[None].rule, claims[None].risk
        if (rule, risk) not in self._readings:
            units: dict[str, LiveUnit] = {}
            for entry in sorted(e for e in self._entries.values() if risk in (None, e.risk)):
                units.setdefault(entry.group, entry.unit)
            outcomes = Outcomes.of_live(units.values(), self._classes, self._policy)
            self._readings[rule, risk] = read_claims(claims, outcomes)
        return self._readings[rule, risk]

    def _catch_up(self) -> None:
        with self._database.reading() as connection:
            progress = _Progress(*connection.execute(_PROGRESS).one())
            if progress == self._progress:
                return
            if self._progress:
                query = _JOINED.where(answers.c.case_number.in_(self._changed(self._progress)))
            else:
                query = _JOINED.where(*self._is_own, answers.c.audit == true())
            for row in connection.execute(query):
                # Narrowed here, because the planner would walk the whole version's index instead.
                if (row.model, row.version, row.audit) == (self._model, self._version, True):
                    group, unit = (
                        row.group_hash or row.id,
                        _decode(row.answer).unit(row.audit_label),
                    )
                    self._entries[row.number] = _Entry(row.turn, row.number, group, row.risk, unit)
                    self._readings.clear()
            self._progress = progress

    def _changed(self, since: _Progress) -> CompoundSelect[int]:
        any_state = cases.c.state.in_(get_args(State))  # The index of turns begins with the state.
        drawn = *self._is_own, answers.c.audit == true(), answers.c.number > since.answer
        return union(
            select(cases.c.number).where(any_state, cases.c.turn > since.turn).correlate(None),
            select(labels.c.case_number).where(labels.c.number > since.label),
            select(answers.c.case_number).where(*drawn).correlate(None),
        )

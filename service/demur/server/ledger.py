"""The metrics of replicas that share no memory, added up in one place."""

from typing import NamedTuple, TypeAlias

from demur.server.metrics import Metrics
from demur.server.tally import Series, Tally

Readings: TypeAlias = dict[Series, list[float]]

SECONDS_TO_FORGET = 30


class _Report(NamedTuple):
    readings: Readings
    time: float


class Ledger:
    """Its counters never fall while it lives, and start from zero if it is replaced.

    Prometheus would take any other fall for a restart, and count the whole total again.
    """

    def __init__(self) -> None:
        self._counts = Tally()
        self._latest: dict[str, _Report] = {}

    def enter(self, replica: str, readings: Readings, *, is_first: bool, now: float) -> None:
        """Add what `replica` has counted since its last report. Sending one twice is harmless."""
        # An unknown replica that has reported before told an earlier ledger of these counts.
        unknown = _Report({} if is_first else readings, now)
        before = self._latest.get(replica, unknown).readings
        for series, values in readings.items():
            if not series.is_gauge:
                _add(self._counts, series, values, minus=before.get(series))
        self._latest[replica] = _Report(readings, now)
        self._latest = {k: r for k, r in self._latest.items() if now - r.time < SECONDS_TO_FORGET}

    def exposition(self) -> bytes:
        gauges = []
        for report in self._latest.values():
            gauges.append(tally := Tally())
            for series, values in report.readings.items():
                if series.is_gauge:
                    _add(tally, series, values, minus=None)
        return Metrics(self._counts, gauges).exposition()


def _add(tally: Tally, series: Series, values: list[float], *, minus: list[float] | None) -> None:
    labels = dict(series.labels)
    cells = tally.cells(series.name, labels, width=len(values), is_gauge=series.is_gauge)
    for place, value in enumerate(values):
        cells[place] += value - (minus[place] if minus else 0)

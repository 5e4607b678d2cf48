"""The review store's metrics. Its gauges are read at each scrape, since workers share it."""

from collections.abc import Mapping
from typing import get_args

from demur.claims.sequential import Verdict
from demur.monitoring.monitor import Readings as MonitorReadings
from demur.review.cases import Priority
from demur.review.database import Totals
from demur.review.deletion import Cause, Deleted
from demur.review.lookups import Backlog
from demur.schema.model_info import ModelInfo
from demur.server.metrics import families
from demur.server.metrics.instruments import Family
from demur.server.metrics.store import Cells, MetricKey, MetricStore, Readings


def health(*, is_up: bool) -> Readings:
    return _gauge(families.REVIEW_UP, is_up)


def deletion_counters(store: MetricStore) -> dict[Deleted, Cells]:
    return {
        Deleted(cause, state == "labelled"): families.REVIEW_DELETED.cells(
            store, {"cause": cause, "state": state}
        )
        for cause in get_args(Cause)
        for state in ("labelled", "expired")
    }


def contents(backlog: Mapping[Priority, Backlog], totals: Totals) -> Readings:
    readings = _gauge(families.REVIEW_BYTES, totals.image_bytes)
    readings |= _gauge(families.REVIEW_LIMIT, totals.max_bytes)
    for priority, (count, seconds) in backlog.items():
        readings |= _gauge(families.REVIEW_OPEN, count, priority=priority.name)
        readings |= _gauge(families.REVIEW_AGE, seconds, priority=priority.name)
    return readings


def monitor(model: ModelInfo, risk: float | None, found: MonitorReadings) -> Readings:
    """Triage has no `risk`. A stratum appears with its first label, as there may be thousands."""
    readings: Readings = {}
    for (stratum, bound), reading in found.items():
        if stratum and not reading.labels:
            continue
        labels = {"model": model.name, "version": model.version}
        labels |= ({"risk": f"{risk:g}"} if risk else {}) | {"bound": bound}
        labels |= {"stratum": stratum} if stratum else {}
        readings |= _gauge(families.MONITOR_LABELS, reading.labels, **labels)
        readings |= _gauge(families.MONITOR_ERRORS, reading.errors, **labels)
        readings |= _gauge(families.MONITOR_ALARM, reading.alarm, **labels)
        for verdict in get_args(Verdict):
            is_current = verdict == reading.verdict
            readings |= _gauge(families.MONITOR_VERDICT, is_current, verdict=verdict, **labels)
    return readings


def _gauge(family: Family, value: float, /, **labels: str) -> Readings:
    return {MetricKey(family.name, tuple(labels.items()), is_gauge=True): [float(value)]}

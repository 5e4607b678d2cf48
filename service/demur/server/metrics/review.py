"""The review store's gauges. They are read at each scrape, since all workers share the store."""

from collections.abc import Iterable, Mapping
from typing import get_args

from demur.claims.sequential import Verdict
from demur.review.audit_sample import Monitor
from demur.review.cases import Priority
from demur.review.lookups import Backlog
from demur.server.metrics import families
from demur.server.metrics.instruments import Family
from demur.server.metrics.store import Readings, Series


def health(*, is_up: bool, limit: int) -> Readings:
    return _gauge(families.REVIEW_UP, is_up) | _gauge(families.REVIEW_LIMIT, limit)


def contents(
    backlog: Mapping[Priority, Backlog], image_bytes: int, monitors: Iterable[Monitor]
) -> Readings:
    readings = _gauge(families.REVIEW_BYTES, image_bytes)
    for priority, (count, seconds) in backlog.items():
        readings |= _gauge(families.REVIEW_OPEN, count, priority=priority.name)
        readings |= _gauge(families.REVIEW_AGE, seconds, priority=priority.name)
    for each in monitors:
        for bound, reading in (("errors", each.risk), ("critical_misses", each.critical)):
            if reading is None:
                continue
            labels = {"model": each.model, "version": each.version}
            labels |= {"risk": f"{each.risk.level:g}", "bound": bound}
            readings |= _gauge(families.MONITOR_LABELS, reading.labels, **labels)
            readings |= _gauge(families.MONITOR_ERRORS, reading.errors, **labels)
            readings |= _gauge(families.MONITOR_ALARM, reading.alarm, **labels)
            for verdict in get_args(Verdict):
                is_current = verdict == reading.verdict
                readings |= _gauge(families.MONITOR_VERDICT, is_current, verdict=verdict, **labels)
    return readings


def _gauge(family: Family, value: float, /, **labels: str) -> Readings:
    return {Series(family.name, tuple(labels.items()), is_gauge=True): [float(value)]}

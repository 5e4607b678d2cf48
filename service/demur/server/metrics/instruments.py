"""Counters, gauges and histograms in a MetricStore, and their sum in Prometheus's format."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from demur.server.metrics.store import Cells, MetricStore, Readings, Series


@dataclass(frozen=True)
class Family:
    """One metric: its name and type, and a series for each set of labels."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    edges: Sequence[float] = ()
    merge: Callable[[Iterable[float]], float] = sum
    """How the workers' values become one."""

    def cells(self, store: MetricStore, labels: dict[str, str]) -> Cells:
        """Return a series' floats. It exists from now on, so `rate()` sees its first increase."""
        width = len(self.edges) + 2 if self.kind == "histogram" else 1
        return store.cells(self.name, labels, width=width, is_gauge=self.kind == "gauge")


class Histogram:
    """A count for each bucket, one for what is above them all, and the sum."""

    __slots__ = ("_cells", "_edges")

    def __init__(self, family: Family, store: MetricStore, labels: dict[str, str]) -> None:
        self._edges = family.edges
        self._cells = family.cells(store, labels)

    def observe(self, value: float) -> None:
        cells = self._cells
        cells[bisect_left(self._edges, value)] += 1
        cells[-1] += value


def add_up(families: Iterable[Family], workers: Iterable[Readings]) -> Iterator[Metric]:
    """Merge each series over the workers."""
    rows: dict[str, dict[Series, list[list[float]]]] = {}
    for readings in workers:
        for series, values in readings.items():
            rows.setdefault(series.name, {}).setdefault(series, []).append(values)
    for family in families:
        metric = Metric(family.name, family.help, family.kind)
        for series, found in rows.get(family.name, {}).items():
            merged = [family.merge(column) for column in zip(*found, strict=True)]
            _add_samples(metric, family, dict(series.labels), merged)
        yield metric


def _add_samples(
    metric: Metric, family: Family, labels: dict[str, str], values: list[float]
) -> None:
    if family.kind != "histogram":
        suffix = "_total" if family.kind == "counter" else ""
        metric.add_sample(family.name + suffix, labels, values[0])
        return
    counts = list(accumulate(values[:-1]))
    for edge, count in zip((*family.edges, float("inf")), counts, strict=True):
        le = floatToGoString(edge)  # type: ignore[no-untyped-call]
        metric.add_sample(f"{family.name}_bucket", labels | {"le": le}, count)
    metric.add_sample(f"{family.name}_count", labels, counts[-1])
    metric.add_sample(f"{family.name}_sum", labels, values[-1])

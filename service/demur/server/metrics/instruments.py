"""Counters, gauges and histograms in a MetricStore, and their sum in Prometheus's format."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from prometheus_client.utils import floatToGoString

from demur.server.metrics.store import Cells, MetricKey, MetricStore, Readings

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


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


def add_up(families: Iterable[Family], workers: Iterable[Readings]) -> Iterator[str]:
    """Merge each series over the workers, and yield its lines. Each step takes little time.

    prometheus-client would write the whole in one call, which can take a second.
    """
    rows: dict[str, dict[MetricKey, list[list[float]]]] = {}
    for readings in workers:
        for series, values in readings.items():
            rows.setdefault(series.name, {}).setdefault(series, []).append(values)
            yield ""
    for family in families:
        name = family.name + ("_total" if family.kind == "counter" else "")
        yield f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n"
        for series, found in rows.get(family.name, {}).items():
            values = [family.merge(column) for column in zip(*found, strict=True)]
            if family.kind == "histogram":
                yield "".join(_histogram_lines(family, series.labels, values))
            else:
                yield _line(name, series.labels, values[0])


def _histogram_lines(
    family: Family, labels: Sequence[tuple[str, str]], values: list[float]
) -> Iterator[str]:
    counts = list(accumulate(values[:-1]))
    for edge, count in zip((*family.edges, float("inf")), counts, strict=True):
        le = floatToGoString(edge)  # type: ignore[no-untyped-call]
        yield _line(f"{family.name}_bucket", [*labels, ("le", le)], count)
    yield _line(f"{family.name}_count", labels, counts[-1])
    yield _line(f"{family.name}_sum", labels, values[-1])


def _line(name: str, labels: Iterable[tuple[str, str]], value: float) -> str:
    pairs = ",".join(map(_label, sorted(labels)))
    return f"{name}{{{pairs}}} {float(value)}\n" if pairs else f"{name} {float(value)}\n"


@lru_cache(maxsize=4096)
def _label(pair: tuple[str, str]) -> str:
    return f'{pair[0]}="{pair[1].translate(_ESCAPES)}"'

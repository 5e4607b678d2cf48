"""One worker's metrics, in memory that the other workers can read.

An update is one store into a float. prometheus-client's own multiprocess mode takes a lock and
packs a struct for each, and needs a writable folder.
"""

import json
import math
import mmap
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

Cells: TypeAlias = "memoryview[float]"
Readings: TypeAlias = dict["MetricKey", list[float]]

_CELL_BYTES = 8 << 20
_DIRECTORY_BYTES = 32 << 20
SIZE = _CELL_BYTES + 2 * _DIRECTORY_BYTES
"""The bytes that a store maps. Only the pages in use cost anything."""


class MetricKey(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...]
    is_gauge: bool

    def label(self, name: str) -> str | None:
        return dict(self.labels).get(name)


class MetricStore:
    """Floats, followed by a directory that names them. One process writes; any may read.

    A worker that replaces another takes over its store, so counters never fall. Entries are
    appended to the directory. To drop some, it is rewritten in a second area, and the two swap.
    """

    def __init__(self, memory: mmap.mmap | None = None) -> None:
        view = memoryview(mmap.mmap(-1, SIZE) if memory is None else memory)
        # The first float is where the directory ends. Each rewrite starts one area further on.
        self._floats = view[:_CELL_BYTES].cast("d")
        self._areas = view[_CELL_BYTES:-_DIRECTORY_BYTES], view[-_DIRECTORY_BYTES:]
        self._series: dict[MetricKey, Cells] = {}
        self._starts: dict[MetricKey, int] = {}
        self._spare: dict[int, list[int]] = defaultdict(list)  # Starts, by width.
        self._parsed = 0
        self._free = 1

    def cells(self, name: str, labels: Mapping[str, str], *, width: int, is_gauge: bool) -> Cells:
        """Return the floats of one series, which is created if it is new."""
        series = MetricKey(name, tuple(labels.items()), is_gauge)
        self._catch_up()
        if series not in self._series:
            start = self._spare[width].pop() if self._spare[width] else self._free
            self._floats[start : start + width] = memoryview(bytes(8 * width)).cast("d")
            self._publish(_entry(series, start, width), at=self._parsed)
            self._catch_up()
        return self._series[series]

    def read(self) -> Readings:
        self._catch_up()
        return {series: [*c] for series, c in self._series.items() if not math.isnan(c[0])}

    def gauge(self, name: str) -> float:
        """Read one gauge that has no labels. It is NaN until it is set."""
        self._catch_up()
        return self._series.get(MetricKey(name, (), True), [math.nan])[0]

    def clear_gauges(self, which: Callable[[MetricKey], bool] = lambda _: True) -> None:
        """Hide gauges until they are set again, as when their writer has died."""
        self._catch_up()
        for series, cells in self._series.items():
            if series.is_gauge and which(series):
                cells[0] = math.nan

    def drop(self, which: Callable[[MetricKey], bool]) -> None:
        """Remove series. Their floats are used again once nothing can write to them."""
        self._catch_up()
        for series in [*filter(which, self._series)]:
            cells = self._series.pop(series)
            weakref.finalize(cells, self._spare[len(cells)].append, self._starts.pop(series))
        entries = b"".join(_entry(s, self._starts[s], len(c)) for s, c in self._series.items())
        next_area = (self._parsed // _DIRECTORY_BYTES + 1) * _DIRECTORY_BYTES
        self._publish(entries, at=next_area)
        self._parsed = next_area + len(entries)

    def _publish(self, entries: bytes, *, at: int) -> None:
        rewrites, offset = divmod(at, _DIRECTORY_BYTES)
        self._areas[rewrites % 2][offset : offset + len(entries)] = entries
        self._floats[0] = at + len(entries)  # Last, so that no reader meets half an entry.

    def _catch_up(self) -> None:
        end = int(self._floats[0])
        rewrites, last = divmod(end, _DIRECTORY_BYTES)
        if (first := self._parsed - rewrites * _DIRECTORY_BYTES) < 0:
            self._series, self._starts, first = {}, {}, 0
        for entry in bytes(self._areas[rewrites % 2][first:last]).splitlines():
            name, labels, is_gauge, start, width = json.loads(entry)
            series = MetricKey(name, tuple(map(tuple, labels)), is_gauge)
            self._series[series], self._starts[series] = self._floats[start : start + width], start
            self._free = max(self._free, start + width)
        self._parsed = end


def _entry(series: MetricKey, start: int, width: int) -> bytes:
    return f"{json.dumps([*series, start, width])}\n".encode()

"""One worker's metrics, in memory that the other workers can read.

An update is one store into a float. prometheus-client's own multiprocess mode takes a lock and
packs a struct for each, and needs a writable folder.
"""

import json
import math
import mmap
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

Cells: TypeAlias = "memoryview[float]"
Readings: TypeAlias = dict["Series", list[float]]

_CELL_BYTES = 8 << 20
SIZE = 40 << 20
"""The bytes that a store maps. Only the pages in use cost anything."""


class Series(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...]
    is_gauge: bool


class MetricStore:
    """Floats, followed by a directory that names them. One process writes; any may read.

    A worker that replaces another takes over its store, so counters never fall.
    """

    def __init__(self, memory: mmap.mmap | None = None) -> None:
        view = memoryview(mmap.mmap(-1, SIZE) if memory is None else memory)
        self._floats = view[:_CELL_BYTES].cast("d")  # The first is the directory's length.
        self._directory = view[_CELL_BYTES:]
        self._series: dict[Series, Cells] = {}
        self._parsed = 0
        self._free = 1

    def cells(self, name: str, labels: Mapping[str, str], *, width: int, is_gauge: bool) -> Cells:
        """Return the floats of one series, which is created if it is new."""
        series = Series(name, tuple(labels.items()), is_gauge)
        self._catch_up()
        if series not in self._series:
            entry = f"{json.dumps([name, labels, is_gauge, width])}\n".encode()
            end = self._parsed + len(entry)
            self._directory[self._parsed : end] = entry
            self._floats[0] = end  # Last, so that no reader meets half an entry.
            self._catch_up()
        return self._series[series]

    def read(self) -> Readings:
        self._catch_up()
        return {series: [*c] for series, c in self._series.items() if not math.isnan(c[0])}

    def clear_gauges(self) -> None:
        """Hide every gauge until it is set again, as when its writer has died."""
        self._catch_up()
        for series, cells in self._series.items():
            if series.is_gauge:
                cells[0] = math.nan

    def _catch_up(self) -> None:
        end = int(self._floats[0])
        for entry in bytes(self._directory[self._parsed : end]).splitlines():
            name, labels, is_gauge, width = json.loads(entry)
            series = Series(name, tuple(labels.items()), is_gauge)
            self._series[series] = self._floats[self._free : self._free + width]
            self._free += width
        self._parsed = end

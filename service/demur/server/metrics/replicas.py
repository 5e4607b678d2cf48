"""Adds up the metrics of replicas that share no memory. Ray runs this class as an actor."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from demur.server.metrics.families import exposition
from demur.server.metrics.store import Readings

SECONDS_TO_FORGET = 30


class ReplicaMetrics:
    """Keeps a dead replica's counts: Prometheus would take a counter's fall for a restart."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._counts: Readings = {}
        self._latest: dict[str, tuple[float, Readings]] = {}

    async def add(self, replica: str, readings: Readings, is_first: bool) -> None:
        """Add what `replica` has counted since its last report. Sending one twice is harmless."""
        now = self._clock()
        # An unknown replica that has reported before told an earlier actor of these counts.
        _, before = self._latest.get(replica, (now, {} if is_first else readings))
        for series, values in readings.items():
            if not series.is_gauge:
                rise = np.subtract(values, before.get(series, 0))
                self._counts[series] = (rise + self._counts.get(series, 0)).tolist()
        self._latest[replica] = now, readings
        self._latest = {k: v for k, v in self._latest.items() if now - v[0] < SECONDS_TO_FORGET}

    async def exposition(self, *shared: Readings) -> bytes:
        gauges = ({s: v for s, v in r.items() if s.is_gauge} for _, r in self._latest.values())
        return await exposition([self._counts, *gauges, *shared])

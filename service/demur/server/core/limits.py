"""How much one worker takes on at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from demur.schema.errors import OverloadedError
from demur.server.metrics.families import IN_FLIGHT, QUEUE
from demur.server.metrics.store import Cells, MetricStore
from demur.server.settings import Settings


class Limits:
    """The limits that all the requests in one worker share."""

    def __init__(self, settings: Settings, store: MetricStore) -> None:
        most_bytes = settings.max_bytes_in_flight
        self.queue = Capacity(QUEUE.cells(store, {}), settings.max_queue, "waiting images")
        self.bytes_in_flight = Capacity(IN_FLIGHT.cells(store, {}), most_bytes, "bytes held")
        self.max_body_bytes = min(settings.max_body_bytes, most_bytes)
        self.read_timeout = settings.read_timeout
        self.draining = False


class Capacity:
    """Counts how much of something is in use, in a gauge, and refuses to go over `limit`."""

    def __init__(self, gauge: Cells, limit: int, unit: str) -> None:
        self._used = gauge
        self._used[0] = 0
        self._limit = limit
        self._refusal = f"The server is at its limit of {limit:,} {unit}. Try again shortly."

    def check(self, amount: int) -> None:
        """Raise if `amount` does not fit. Anything fits an idle worker: a retry could not help."""
        used = self._used[0]
        if used and used + amount > self._limit:
            raise OverloadedError(self._refusal)

    def take(self, amount: int) -> None:
        self.check(amount)
        self._used[0] += amount

    def release(self, amount: int) -> None:
        self._used[0] -= amount

    @contextmanager
    def lent(self, amount: int) -> Iterator[None]:
        """Let others use what the caller has taken, while it waits for something else."""
        self._used[0] -= amount
        try:
            yield
        finally:
            self._used[0] += amount

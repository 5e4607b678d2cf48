"""The one interface to a model in service, whatever its task."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import perf_counter
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from demur.inference.task import Query, Task
from demur.monitoring.decision_log import DecisionLog
from demur.schema.errors import DemurError, UsageError
from demur.schema.manifest import Certificate
from demur.server.core.decoder import Decoder
from demur.server.core.limits import Capacity
from demur.server.core.options import Options
from demur.server.errors import VersionMismatchError
from demur.server.metrics.recorders import ModelMetrics
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

TimedAnswer: TypeAlias = tuple[Any, tuple[float, ...]]
"""An answer, and the seconds that it spent in each of `recorders.STAGES`."""


class RequestContext(Protocol):
    """What a model needs to know of a request. `began` and `deadline` are `perf_counter` times."""

    id: str
    began: float
    deadline: float
    read_seconds: float


class SharedResources(NamedTuple):
    settings: Settings
    queue: Capacity
    decoder: Decoder
    log: DecisionLog | None


class ServedModel(ABC):
    """Any thread may build one. `start` and the answering belong to the event loop.

    Keep it out of reference cycles: after a reload, only its last request may hold it in memory.
    """

    obeys_precision: ClassVar[bool] = True
    _metrics: ModelMetrics

    def __init__(self, task: Task, shared: SharedResources) -> None:
        self.task, self.info = task, task.info
        self._settings, self._queue, self._decoder, self._log = shared
        self._sources = self._settings.sources

    @abstractmethod
    def start(self, store: MetricStore) -> None:
        """Create the model's metrics, and get ready to answer."""

    def check(self, options: Options) -> Certificate | None:
        """Refuse options that this model cannot meet. Return the certificate to answer under."""
        self._check_names(options)
        return self._certificate(options)

    def _check_names(self, options: Options) -> None:
        if options.version is not None and options.version != self.info.version:
            raise VersionMismatchError(
                f"{self.info.name} is at version {self.info.version}, not the one asked for. "
                "Check what changed, then pin the new version."
            )
        if options.source is not None and options.source not in self._sources:
            known = ", ".join(self._sources) or "none; it needs --sources"
            raise UsageError(f"The server does not know that source. It knows: {known}.")

    async def answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer:
        self._queue.take(1)
        try:
            timed = await self._answer(image, options, query, request)
        finally:
            self._queue.release(1)
        self._metrics.request.observe(perf_counter() - request.began)
        return timed

    async def answer_many(
        self, images: Sequence[bytes], options: Options, query: Query, request: RequestContext
    ) -> list[Any]:
        """Admit all the images or none. One that then fails has a DemurError in its place."""

        async def answer(index: int, image: bytes) -> Any:
            numbered = Query(f"{query.id}-{index}", query.certificate)
            try:
                return (await self._answer(image, options, numbered, request))[0]
            except DemurError as error:
                return error

        self._queue.take(len(images))
        try:
            results = await asyncio.gather(*map(answer, range(len(images)), images))
        finally:
            self._queue.release(len(images))
        self._metrics.request.observe(perf_counter() - request.began)
        return results

    @abstractmethod
    def _certificate(self, options: Options) -> Certificate | None: ...

    @abstractmethod
    async def _answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer: ...

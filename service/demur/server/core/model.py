"""The one interface to a model in service, whatever its task."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from demur.inference.task import AnswerDict, Query, Task
from demur.inference.terms import Terms
from demur.monitoring.decision_log import DecisionLog
from demur.schema.errors import DemurError, UsageError
from demur.server.core.decoder import Decoder
from demur.server.core.limits import Capacity
from demur.server.core.options import Options
from demur.server.errors import DeadlineError, VersionMismatchError, for_the_client
from demur.server.metrics.recorders import ModelMetrics
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

if TYPE_CHECKING:
    from demur.server.core.review import ReviewService

Result = TypeVar("Result")
TimedAnswer: TypeAlias = tuple[Any, tuple[float, ...]]
"""An answer, and the seconds that it spent in each of `recorders.STAGES`."""

# A batch stops this share of its time early, so that its finished answers still arrive in time.
_DEADLINE_MARGIN = 0.1
_NOISE_SHAPE = (32, 32)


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
    review: "ReviewService | None"


class ServedModel(ABC):
    """Any thread may build one. `start` and the answering belong to the event loop.

    Keep it out of reference cycles: after a reload, only its last request may hold it in memory.
    """

    obeys_precision: ClassVar[bool] = True
    _metrics: ModelMetrics

    def __init__(self, task: Task, shared: SharedResources) -> None:
        self.task, self.info = task, task.info
        self._settings, self._queue, self._decoder, self._log, self._review = shared
        self._sources = self._settings.sources

    @abstractmethod
    def start(self, store: MetricStore) -> None:
        """Create the model's metrics, and get ready to answer."""

    def check(self, options: Options) -> Terms | None:
        """Refuse options that this model cannot meet. Return the terms to answer under."""
        self._check_names(options)
        return self._terms(options)

    def _check_names(self, options: Options) -> None:
        if options.version is not None and options.version != self.info.version:
            raise VersionMismatchError(
                f"{self.info.name} is at version {self.info.version}, not the one asked for. "
                "Check what changed, then pin the new version."
            )
        if options.source is not None and options.source not in self._sources:
            known = ", ".join(self._sources) or "none; it needs --sources"
            raise UsageError(f"The server does not know that source. It knows: {known}.")

    def answer_noise(self) -> AnswerDict:
        """Answer a made-up image that no sound graph fails on, or raise. Any thread may call it."""
        preprocessing = self.info.preprocessing
        shape = preprocessing.shape if preprocessing.size else _NOISE_SHAPE
        noise = np.random.default_rng(0).integers(64, 192, (*shape, 3), np.uint8)
        (answer,) = self.task.answer([noise], [Query("example", self.task.terms())])
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer:
        self._queue.take(1)
        try:
            work = self._answer(image, options, query, request)
            timed = await (work if request.deadline == math.inf else by(request.deadline, work))
        finally:
            self._queue.release(1)
        self._metrics.request.observe(perf_counter() - request.began)
        return timed

    async def answer_many(
        self, images: Sequence[bytes], options: Options, query: Query, request: RequestContext
    ) -> list[Any]:
        """Admit all the images or none. One that then fails has a DemurError in its place."""
        cut_off = request.deadline
        if len(images) > 1:
            cut_off = request.began + (1 - _DEADLINE_MARGIN) * (cut_off - request.began)

        async def answer(index: int, image: bytes) -> Any:
            numbered = Query(f"{query.id}-{index}", query.terms)
            try:
                work = self._answer(image, options, numbered, request)
                return (await (work if cut_off == math.inf else by(cut_off, work)))[0]
            except Exception as error:
                return for_the_client(error)

        self._queue.take(len(images))
        try:
            results = await asyncio.gather(*map(answer, range(len(images)), images))
        finally:
            self._queue.release(len(images))
        now = perf_counter()
        self._metrics.request.observe(now - request.began)
        if now > request.deadline:
            return [each if isinstance(each, DemurError) else DeadlineError() for each in results]
        return results

    @abstractmethod
    def _terms(self, options: Options) -> Terms | None: ...

    @abstractmethod
    async def _answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer: ...


async def by(deadline: float, work: Awaitable[Result]) -> Result:
    """Give `work` up at `deadline`, whatever it is waiting for, and never return it late."""
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - perf_counter()):
            result = await work
        if perf_counter() <= deadline:
            return result
    raise DeadlineError

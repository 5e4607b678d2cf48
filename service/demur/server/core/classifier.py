"""A classifier in service: image bytes are decoded, batched, answered, logged and counted."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from time import perf_counter, thread_time
from timeit import timeit
from typing import TYPE_CHECKING, Any

import numpy as np

from demur.inference.classifier import Classifier
from demur.inference.series import SeriesState
from demur.inference.task import AnswerDict, Query
from demur.inference.terms import Terms
from demur.monitoring.decision_log import DecisionLog, Entry
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError, UsageError
from demur.server.core.batcher import Batcher
from demur.server.core.model import RequestContext, ServedModel, SharedResources, TimedAnswer, by
from demur.server.core.options import Options
from demur.server.errors import RiskNotAllowedError, for_the_client
from demur.server.metrics.recorders import ClassifierMetrics
from demur.server.metrics.store import MetricStore

if TYPE_CHECKING:
    from demur.review.cases import NewCase

logger = logging.getLogger("demur")
# A graph that answers one image this fast runs on the event loop.
_INLINE_SECONDS = 0.005
# On a CPU, a longer batch only outgrows the caches, and holds back its first answers.
_BATCH_SECONDS, _ALWAYS_BATCHED = 0.1, 8
_NO_PIXELS: Pixels = np.empty((0, 0, 3), np.uint8)


@dataclass(slots=True)
class _Job:
    pixels: Pixels
    query: Query
    source: str | None
    group: str | None
    grades: Sequence[str]
    digest: str
    queued: float
    """Set back by the wait for its turn to decode, which counts as queueing too."""
    stages: tuple[float, ...]
    is_frame: bool
    case_for: "Callable[[AnswerDict], NewCase | None] | None" = None
    case: "NewCase | None" = None
    verdict: dict[str, Any] | None = None
    """Of its series, after this frame."""


class ServedClassifier(ServedModel):
    task: Classifier
    _metrics: ClassifierMetrics

    def __init__(self, task: Classifier, shared: SharedResources) -> None:
        super().__init__(task, shared)
        self._sites, risk = task.policy.sites, task.info.risk
        self._sources = (*dict.fromkeys((*self._sources, *self._sites)),)
        if ceiling := self._settings.max_risk:
            self.info = task.info.model_copy(
                update={"risk": min(ceiling, risk), "max_risk": ceiling}
            )
        self._usual_risk = min(ceiling or risk, risk)
        self._choose = lru_cache(maxsize=256)(partial(task.terms, usual_risk=self._usual_risk))
        self._default = self._choose()
        self._series = self._choose(series=True) if task.info.series else None
        if self._usual_risk < risk and not (self._series and self._series.labels):
            task.terms(ceiling)  # Refuses a model that could answer nothing.
        if not self._default.labels:
            warning = "%r is not certified at a risk of %g, and refers every single image."
            logger.warning(warning, task.info.name, task.info.risk)
        seconds, on_cpu = self._warm_up(), self.info.device == "cpu"
        self._is_quick = on_cpu and seconds < _INLINE_SECONDS
        self._batch_size = self._settings.batch_size
        if on_cpu and self._batch_size * seconds > _BATCH_SECONDS:
            affordable = max(int(_BATCH_SECONDS / seconds), _ALWAYS_BATCHED)
            self._batch_size = min(self._batch_size, affordable)

    def start(self, store: MetricStore) -> None:
        task = self.task
        self._metrics = ClassifierMetrics(store, task, self._sources, self._default)
        if self._series:
            self._metrics.add_series(store, self._series)
        self._batcher: Batcher[_Job, AnswerDict] = Batcher(
            partial(_run, task),
            partial(_record, self._metrics, self._log),
            max_size=self._batch_size,
            executor=None if self._is_quick else ThreadPoolExecutor(1, "inference"),
        )

    def start_series(self, options: Options) -> SeriesState:
        """As `check`, for a series."""
        self._check_names(options)
        return self.task.series(*self._asked(options), usual_risk=self._usual_risk)

    async def answer_series(
        self,
        series: SeriesState,
        images: Sequence[bytes],
        options: Options,
        request: RequestContext,
    ) -> dict[str, Any]:
        """Answer one frame after another, and leave unread those that cannot matter."""
        done: list[tuple[_Job, AnswerDict]] = []
        self._queue.take(1)
        try:
            for index, image in enumerate(images):
                query = Query(f"{request.id}-{index}", series.frame_terms)
                job, answer = await self._infer(image, options, query, request, is_frame=True)
                is_last = bool(options.complete) and index + 1 == len(images)
                series.add(answer, job.pixels, complete=is_last)
                job.verdict, job.pixels = series.verdict, _NO_PIXELS
                done.append((job, answer))
                if not series.reads_on:
                    break
            if review := self._review:
                frames = [(i, job.digest, a) for i, (job, a) in zip(images, done, strict=False)]
                cases = review.cases_for_series(series.verdict, frames, options, self.task.info)
                await self._keep(cases, request.deadline)
        except ImageError as error:
            raise type(error)(f"File {len(done) + 1} of {len(images)}: {error}") from error
        finally:
            self._queue.release(1)
        _publish(self._metrics, self._log, done)
        self._metrics.series[options.source].record(series.verdict)
        self._metrics.request.observe(perf_counter() - request.began)
        return series.verdict | {"answers": [options.shorten(answer) for _, answer in done]}

    def _terms(self, options: Options) -> Terms:
        if options.complete is not None:
            raise UsageError("complete is for a series. Post to predict/series, or leave it out.")
        return self._choose(*self._asked(options))

    def _asked(self, options: Options) -> tuple[float | None, str | None]:
        """The risk and the site. Any other source only labels the metrics."""
        if (risk := options.risk) and (ceiling := self._settings.max_risk) and risk > ceiling:
            raise RiskNotAllowedError(
                f"This server allows a risk of at most {ceiling:g}, not {risk:g}."
            )
        return risk, options.source if options.source in self._sites else None

    async def _answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer:
        job, answer = await self._infer(image, options, query, request, is_frame=False)
        if job.case:
            job.pixels = _NO_PIXELS  # The store may take long.
            await self._keep([job.case], request.deadline)
            _publish(self._metrics, self._log, [(job, answer)])
        return answer, job.stages

    async def _infer(
        self,
        image: bytes,
        options: Options,
        query: Query,
        request: RequestContext,
        *,
        is_frame: bool,
    ) -> tuple[_Job, AnswerDict]:
        decoder, deadline, arrived = self._decoder, request.deadline, perf_counter()
        review, log = self._review, self._log
        group = log.hashed(options.group) if log and options.group else None
        # Requests that came together then decode in a row, and find that code in the CPU's caches.
        await asyncio.sleep(0)
        began = perf_counter()
        pixels = await decoder.read(image, self.info.preprocessing, options, request)
        digest = await decoder.sha256(image, deadline=deadline) if log or review else ""
        decoding = perf_counter() - began
        stages, queued = (request.read_seconds, decoding), arrived + decoding
        grades = self.task.policy.grades
        job = _Job(pixels, query, options.source, group, grades, digest, queued, stages, is_frame)
        if review and not is_frame:
            job.case_for = partial(
                review.case_for,
                image=image,
                sha256=digest,
                options=options,
                model=self.task.info,
                terms=query.terms,
            )
        return job, await self._batcher.submit(job, deadline=deadline)

    async def _keep(self, cases: "Sequence[NewCase]", deadline: float) -> None:
        """A request that waits for the store gives up its place in the queue to the others."""
        if not (cases and self._review):
            return
        keep = partial(self._review.keep, deadline=deadline)
        work = keep(cases[0]) if len(cases) == 1 else asyncio.gather(*map(keep, cases))
        with self._queue.lent(1):
            await (work if deadline == math.inf else by(deadline, work))

    def _warm_up(self) -> float:
        """Return one image's least CPU time. A clock would also count the load at a reload."""
        pixels = [np.full((*self.info.preprocessing.shape, 3), 128, np.uint8)]
        answer = partial(self.task.answer, pixels, [Query("warm-up", self._default)])
        times: list[float] = []
        while len(times) < 10 and sum(times) < 0.2:
            times.append(timeit(answer, number=1, timer=thread_time))
        return min(times)


def _run(task: Classifier, jobs: list[_Job]) -> Sequence[AnswerDict | Exception]:
    try:
        return task.answer([job.pixels for job in jobs], [job.query for job in jobs])
    except Exception as error:  # Out of memory, as a rule, which one image at a time may not be.
        if len(jobs) == 1:
            return [for_the_client(error)]
    return [_run(task, [job])[0] for job in jobs]


def _record(
    metrics: ClassifierMetrics,
    log: DecisionLog | None,
    done: list[tuple[_Job, AnswerDict]],
    began: float,
    ended: float,
) -> None:
    """An answer that opens a case, or is part of a series, may yet fail. It is published later."""
    for job, answer in done:
        job.case = job.case_for(answer) if job.case_for else None
    _publish(metrics, log, [(job, each) for job, each in done if not (job.case or job.is_frame)])
    metrics.batch.observe(len(done))
    for job, _ in done:
        job.stages += began - job.queued, ended - began
        for histogram, seconds in zip(metrics.stages, job.stages, strict=True):
            histogram.observe(seconds)


def _publish(
    metrics: ClassifierMetrics, log: DecisionLog | None, done: list[tuple[_Job, AnswerDict]]
) -> None:
    """Log and count answers that are about to be sent."""
    if log and done:
        log.write(Entry(a, j.digest, j.source, j.verdict, j.group, j.grades) for j, a in done)
    for job, answer in done:
        if not job.is_frame:  # Hard series send more frames, so they are no sample of the traffic.
            metrics.answers[job.source].record(answer)

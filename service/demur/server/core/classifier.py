"""A classifier in service: image bytes are decoded, batched, answered, logged and counted."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from time import perf_counter, thread_time
from timeit import timeit
from typing import Any

import numpy as np

from demur.inference.classifier import Classifier
from demur.inference.series import SeriesState
from demur.inference.task import AnswerDict, Query
from demur.inference.terms import Terms
from demur.monitoring.decision_log import DecisionLog
from demur.schema.arrays import Pixels
from demur.schema.errors import ImageError, UsageError
from demur.server.core.batcher import Batcher
from demur.server.core.model import RequestContext, ServedModel, SharedResources, TimedAnswer
from demur.server.core.options import Options
from demur.server.errors import RiskNotAllowedError, for_the_client
from demur.server.metrics.recorders import ClassifierMetrics
from demur.server.metrics.store import MetricStore

logger = logging.getLogger("demur")
# A graph that answers one image this fast runs on the event loop.
_INLINE_SECONDS = 0.005


@dataclass(slots=True)
class _Job:
    pixels: Pixels
    query: Query
    source: str | None
    digest: str
    queued: float
    stages: tuple[float, ...]
    series: SeriesState | None
    is_last: bool
    name_case: Callable[[AnswerDict], None] | None = None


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
        self._is_quick = self._warm_up() < _INLINE_SECONDS and self.info.device == "cpu"

    def start(self, store: MetricStore) -> None:
        task, settings = self.task, self._settings
        self._metrics = ClassifierMetrics(store, task, self._sources, self._default)
        if self._series:
            self._metrics.add_series(store, self._series)
        self._batcher: Batcher[_Job, AnswerDict] = Batcher(
            partial(_run, task),
            partial(_record, self._metrics, self._log),
            max_size=settings.batch_size,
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
        """Answer one frame after another, and leave those after the final verdict unread."""
        answers = []
        self._queue.take(1)
        try:
            for index, image in enumerate(images):
                query = Query(f"{request.id}-{index}", series.frame_terms)
                is_last = bool(options.complete) and index + 1 == len(images)
                answer, _ = await self._answer(image, options, query, request, series, is_last)
                answers.append(options.shorten(answer))
                if series.is_final:
                    break
        except ImageError as error:
            raise type(error)(f"File {len(answers) + 1} of {len(images)}: {error}") from error
        finally:
            self._queue.release(1)
        self._metrics.series[options.source].record(series.verdict)
        self._metrics.request.observe(perf_counter() - request.began)
        return series.verdict | {"answers": answers}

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
        self,
        image: bytes,
        options: Options,
        query: Query,
        request: RequestContext,
        series: SeriesState | None = None,
        is_last: bool = False,
    ) -> TimedAnswer:
        decoder, deadline, began = self._decoder, request.deadline, perf_counter()
        pixels = await decoder.read(image, self.info.preprocessing, options, request)
        # The frames of a series are no random sample, and none is acted on alone.
        review, info = None if series else self._review, self.task.info
        digest = await decoder.sha256(image, deadline=deadline) if self._log or review else ""
        queued = perf_counter()
        stages = request.read_seconds, queued - began
        job = _Job(pixels, query, options.source, digest, queued, stages, series, is_last)
        if review:
            upload = review.upload(image, digest, options)
            job.name_case = partial(review.name_case, upload=upload, model=info)
        answer = await self._batcher.submit(job, deadline=deadline)
        if review and ((audit := review.is_drawn(upload)) or answer["review_case"]):
            # The critical bound counts an uncertified stratum's images too, as withheld.
            certificate = query.terms.certificate if query.terms else None
            await review.keep(answer, upload, info, certificate, audit=audit, by=deadline)
        return answer, job.stages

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
    for job, answer in done:
        if job.series:
            job.series.add(answer, job.pixels, complete=job.is_last)
        if job.name_case:  # Before the log, which holds each answer as it is sent.
            job.name_case(answer)
    if log:
        log.write(
            (answer, job.digest, job.source, job.series and job.series.verdict)
            for job, answer in done
        )
    metrics.batch.observe(len(done))
    for job, answer in done:
        if not job.series:  # Hard series send more frames, so frames are no sample of the traffic.
            metrics.answers[job.source].record(answer)
        job.stages += began - job.queued, ended - began
        for histogram, seconds in zip(metrics.stages, job.stages, strict=True):
            histogram.observe(seconds)

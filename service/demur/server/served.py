"""One model in service: from image bytes through decoding and a batch to metrics and the log."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from timeit import timeit
from typing import NamedTuple

import numpy as np

from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict, Query
from demur.monitoring.decision_log import DecisionLog
from demur.schema.arrays import Pixels
from demur.schema.errors import DemurError, InferenceError
from demur.schema.manifest import Certificate
from demur.server.batcher import Batcher
from demur.server.capacity import Allowance
from demur.server.decoder import Decoder
from demur.server.errors import RiskNotAllowedError
from demur.server.exchange import Exchange
from demur.server.metrics import ModelMetrics
from demur.server.options import Options, parse_options
from demur.server.settings import Settings
from demur.server.tally import Tally

# A graph that answers one image this fast runs on the event loop.
_INLINE_SECONDS = 0.005


class Terms(NamedTuple):
    """A request's options, once the model has agreed to them."""

    options: Options
    certificate: Certificate | None


class Outcome(NamedTuple):
    answer: AnswerDict
    stages: tuple[float, ...]
    """Seconds, in the order of `metrics.STAGES`."""


@dataclass(slots=True)
class _Job:
    pixels: Pixels
    query: Query
    source: str | None
    digest: str
    queued: float
    stages: tuple[float, ...]


class ServedModel:
    def __init__(
        self,
        classifier: Classifier,
        settings: Settings,
        *,
        queue: Allowance,
        decoder: Decoder,
        tally: Tally,
        log: DecisionLog | None,
    ) -> None:
        self._classifier = classifier
        self._settings = settings
        self._queue = queue
        self._decoder = decoder
        self._log = log
        self.info = classifier.info
        self._default = classifier.certificate()
        if settings.max_risk and settings.max_risk < self.info.risk:
            self._default = classifier.certificate(settings.max_risk)
            self.info = self.info.model_copy(update={"risk": settings.max_risk})
        self.metrics = ModelMetrics(
            tally, classifier, certificate=self._default, sources=settings.sources
        )
        is_quick = self._warm_up() < _INLINE_SECONDS and self.info.device == "cpu"
        self._batcher = Batcher(
            self._run,
            self._record,
            max_size=settings.batch_size,
            executor=None if is_quick else ThreadPoolExecutor(1, "inference"),
        )
        self.terms = lru_cache(maxsize=64)(self._terms)

    def _terms(self, query: bytes) -> Terms:
        """Check a query string against the model and the site's policy."""
        options = parse_options(query)
        options.check(
            name=self.info.name, version=self.info.version, sources=self._settings.sources
        )
        if options.risk is None:
            return Terms(options, self._default)
        if (ceiling := self._settings.max_risk) and options.risk > ceiling:
            raise RiskNotAllowedError(
                f"This server allows a risk of at most {ceiling:g}, not {options.risk:g}."
            )
        return Terms(options, self._classifier.certificate(options.risk))

    async def predict(self, image: bytes, terms: Terms, exchange: Exchange) -> Outcome:
        self._queue.take(1)
        try:
            outcome = await self._answer(image, exchange.id, terms, exchange)
        finally:
            self._queue.give_back(1)
        self.metrics.request.observe(perf_counter() - exchange.began)
        return outcome

    async def predict_many(
        self, images: Sequence[bytes], terms: Terms, exchange: Exchange
    ) -> list[AnswerDict | DemurError]:
        """Admit all the images or none. After that, each fails alone."""

        async def answer(index: int, image: bytes) -> AnswerDict | DemurError:
            try:
                return (await self._answer(image, f"{exchange.id}-{index}", terms, exchange)).answer
            except DemurError as error:
                return error

        self._queue.take(len(images))
        try:
            results = await asyncio.gather(*map(answer, range(len(images)), images))
        finally:
            self._queue.give_back(len(images))
        self.metrics.request.observe(perf_counter() - exchange.began)
        return results

    async def _answer(self, image: bytes, id: str, terms: Terms, exchange: Exchange) -> Outcome:
        options, certificate = terms
        deadline = exchange.deadline
        began = perf_counter()
        pixels = await self._decoder.read(
            image, self.info.preprocessing, options, deadline=deadline
        )
        digest = await self._decoder.sha256(image, deadline=deadline) if self._log else ""
        queued = perf_counter()
        stages = exchange.read_seconds, queued - began
        job = _Job(pixels, Query(id, certificate), options.source, digest, queued, stages)
        answer = await self._batcher.submit(job, deadline=deadline)
        return Outcome(answer, job.stages)

    def _run(self, jobs: list[_Job]) -> list[AnswerDict | InferenceError]:
        pixels = [job.pixels for job in jobs]
        return self._classifier.answer(pixels, [job.query for job in jobs])

    def _record(self, done: list[tuple[_Job, AnswerDict]], began: float, ended: float) -> None:
        if self._log:
            self._log.write((answer, job.digest, job.source) for job, answer in done)
        metrics = self.metrics
        metrics.batch.observe(len(done))
        for job, answer in done:
            metrics.answers[job.source].record(answer)
            job.stages += began - job.queued, ended - began
            for histogram, seconds in zip(metrics.stages, job.stages, strict=True):
                histogram.observe(seconds)

    def _warm_up(self) -> float:
        """Return the seconds that one image takes, at best: other processes only add to it."""
        size = self.info.preprocessing.size or 1
        pixels = [np.full((size, size, 3), 128, np.uint8)]
        queries = [Query("warm-up", self._default)]
        times: list[float] = []
        while len(times) < 10 and sum(times) < 0.2:
            times.append(timeit(lambda: self._classifier.answer(pixels, queries), number=1))
        return min(times)

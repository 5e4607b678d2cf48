"""A super-resolution model in service."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from demur.inference.task import Query
from demur.schema.errors import UsageError
from demur.server.core.decoder import call_on
from demur.server.core.model import RequestContext, ServedModel, SharedResources, TimedAnswer
from demur.server.core.options import CLASSIFIER_ONLY, Options
from demur.server.errors import DeadlineError
from demur.server.metrics.families import P_VALUE, UPSCALES
from demur.server.metrics.instruments import Histogram
from demur.server.metrics.recorders import ModelMetrics
from demur.server.metrics.store import MetricStore
from demur.upscale.upscaler import Upscaler

_SMALL_PIXELS = 256 * 256
# The picture and its two maps, a working copy, and the three PNGs.
_BYTES_AN_OUTPUT_PIXEL = 28


class ServedUpscaler(ServedModel):
    """Small and large images each have a thread, so no thumbnail waits behind a poster.

    Images differ in size, so there are no batches. One is decoded only when its turn comes.
    """

    obeys_precision = False  # It has only a float32 graph.
    task: Upscaler

    def __init__(self, task: Upscaler, shared: SharedResources) -> None:
        super().__init__(task, shared)
        self._max_pixels = min(task.info.max_pixels, self._settings.max_pixels)
        self.info = task.info.model_copy(update={"max_pixels": self._max_pixels})
        self._small = ThreadPoolExecutor(1, "upscale")
        self._large = ThreadPoolExecutor(1, "upscale-large")

    def start(self, store: MetricStore) -> None:
        self._metrics = ModelMetrics(store, self.task, self._settings.sources)
        sources = self._metrics.labels_by_source.items()
        self._p_values = {source: Histogram(P_VALUE, store, labels) for source, labels in sources}
        self._counts = {
            (source, flag): UPSCALES.cells(store, labels | {"ood": str(flag).lower()})
            for source, labels in sources
            for flag in (False, True)
        }

    def _terms(self, options: Options) -> None:
        if given := sorted(options.model_fields_set & CLASSIFIER_ONLY):
            raise UsageError(f"{given[0]} applies only to a classifier. Leave it out.")

    def _size(self, image: bytes, options: Options) -> tuple[int, int]:
        """The image's pixels, and the bytes that answering it takes."""
        opened = options.open(image, self._max_pixels)
        enlarged = _BYTES_AN_OUTPUT_PIXEL * opened.pixel_count * self.task.info.scale**2
        return opened.pixel_count, opened.peak_bytes(self.info.preprocessing) + enlarged

    async def _answer(
        self, image: bytes, options: Options, query: Query, request: RequestContext
    ) -> TimedAnswer:
        admitted, deadline = perf_counter(), request.deadline

        def check_deadline() -> None:
            if perf_counter() > deadline:
                raise DeadlineError

        def work() -> TimedAnswer:
            with self._decoder.memory.held(needs):
                began = perf_counter()
                pixels = options.open(image, self._max_pixels).read(self.info.preprocessing)
                decoded = perf_counter()
                answer = self.task.upscale(pixels, id=query.id, before_tile=check_deadline)
            stages = decoded - began, began - admitted, perf_counter() - decoded
            return answer, (request.read_seconds, *stages)

        count, needs = await call_on(self._small, partial(self._size, image, options), deadline)
        is_large = self._decoder.memory.is_heavy(needs) or count > _SMALL_PIXELS
        pool = self._large if is_large else self._small
        try:
            answer, stages = await call_on(pool, work, deadline)
        except asyncio.CancelledError:
            deadline = 0  # The client has left, so the thread stops at its next tile.
            raise
        check_deadline()
        self._counts[options.source, answer.ood.flag][0] += 1
        self._p_values[options.source].observe(answer.ood.p_value)
        for histogram, seconds in zip(self._metrics.stages, stages, strict=True):
            histogram.observe(seconds)
        return answer, stages

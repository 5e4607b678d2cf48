"""A super-resolution model in service, and its route."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from pydantic_core import to_json

from demur.images import OpenedImage, open_image
from demur.inference.upscaler import Upscaler
from demur.schema.answer import OutOfDistribution
from demur.schema.errors import UsageError
from demur.server import metrics
from demur.server.capacity import Allowance
from demur.server.decoder import call_on
from demur.server.errors import DeadlineError
from demur.server.exchange import Exchange
from demur.server.forms import read_image
from demur.server.instruments import Histogram
from demur.server.options import CLASSIFIER_ONLY, Options, parse_options
from demur.server.replies import Reply, json_reply
from demur.server.settings import Settings
from demur.server.tally import Tally

_SMALL_PIXELS = 256 * 256


class ServedUpscaler:
    """Small and large images each have a thread, so no thumbnail waits behind a poster.

    Images differ in size, so there are no batches. One is decoded only when its turn comes.
    """

    def __init__(
        self, upscaler: Upscaler, settings: Settings, *, queue: Allowance, tally: Tally
    ) -> None:
        limit = min(upscaler.info.max_pixels, settings.max_pixels)
        self.info = upscaler.info.model_copy(update={"max_pixels": limit})
        self._upscaler = upscaler
        self._sources = settings.sources
        self._queue = queue
        self._small = ThreadPoolExecutor(1, "upscale")
        self._large = ThreadPoolExecutor(1, "upscale-large")
        self._metrics = _Metrics(tally, upscaler, settings.sources)

    async def upscale(self, exchange: Exchange, query: bytes) -> Reply:
        options = self._options(query)
        image = await read_image(exchange)
        self._queue.take(1)
        try:
            return await self._answer(image, options, exchange)
        finally:
            self._queue.give_back(1)

    def _options(self, query: bytes) -> Options:
        options = parse_options(query)
        if given := sorted(options.model_fields_set & CLASSIFIER_ONLY):
            raise UsageError(f"{given[0]} applies only to a classifier. Leave it out.")
        options.check(name=self.info.name, version=self.info.version, sources=self._sources)
        return options

    async def _answer(self, image: bytes, options: Options, exchange: Exchange) -> Reply:
        admitted, deadline = perf_counter(), exchange.deadline

        def before_tile() -> None:
            if perf_counter() > deadline:
                raise DeadlineError

        def work(opened: OpenedImage) -> tuple[bytes, OutOfDistribution, tuple[float, ...]]:
            began = perf_counter()
            pixels = opened.read(self.info.preprocessing)
            decoded = perf_counter()
            answer = self._upscaler.upscale(pixels, id=exchange.id, before_tile=before_tile)
            body = to_json(answer)
            return body, answer.ood, (decoded - began, began - admitted, perf_counter() - decoded)

        parse = partial(
            open_image,
            image,
            channels=options.channels,
            frame=options.frame,
            max_pixels=self.info.max_pixels,
        )
        opened = await call_on(self._small, parse, deadline)
        lane = self._small if opened.pixel_count <= _SMALL_PIXELS else self._large
        try:
            body, ood, later_stages = await call_on(lane, partial(work, opened), deadline)
        except asyncio.CancelledError:
            deadline = 0  # The client has left, so the thread stops at its next tile.
            raise
        before_tile()
        stages, total = (exchange.read_seconds, *later_stages), perf_counter() - exchange.began
        self._metrics.record(ood, source=options.source, stages=stages, total=total)
        timing = metrics.TIMING % tuple(seconds * 1e3 for seconds in (*stages, total))
        return json_reply(body, id=exchange.id, timing=timing)


class _Metrics(metrics.CommonMetrics):
    def __init__(self, tally: Tally, upscaler: Upscaler, sources: tuple[str, ...]) -> None:
        super().__init__(tally, upscaler)
        by_source = metrics.labels_by_source(self.labels, sources)
        self._p_values = {
            source: Histogram(metrics.P_VALUE, tally, each) for source, each in by_source.items()
        }
        self._answers = {
            (source, flag): metrics.UPSCALES.cells(tally, each | {"ood": str(flag).lower()})
            for source, each in by_source.items()
            for flag in (False, True)
        }

    def record(
        self, ood: OutOfDistribution, *, source: str | None, stages: tuple[float, ...], total: float
    ) -> None:
        self._answers[source, ood.flag][0] += 1
        self._p_values[source].observe(ood.p_value)
        self.request.observe(total)
        for histogram, seconds in zip(self.stages, stages, strict=True):
            histogram.observe(seconds)

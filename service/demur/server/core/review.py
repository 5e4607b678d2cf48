"""Review in one worker. The store is used only from threads, and never decides readiness."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from demur.inference.task import AnswerDict
from demur.inference.terms import Terms
from demur.review.cases import NewCase, Priority, Upload, priority_of
from demur.review.database import Database
from demur.review.errors import ReviewStoreError, ReviewStoreFullError
from demur.review.hashes import case_id, is_drawn
from demur.review.labelling import Labelling
from demur.review.lookups import StoredImage, read_backlog, read_image
from demur.review.pictures import Preview, preview
from demur.schema.model_info import ModelInfo
from demur.server.core.case_queue import CaseQueue
from demur.server.core.memory import PixelMemory
from demur.server.core.monitors import Monitors
from demur.server.core.options import Options
from demur.server.core.store_keeper import StoreKeeper
from demur.server.metrics import review as metrics
from demur.server.metrics.families import REVIEW_MISSED
from demur.server.metrics.store import MetricStore, Readings
from demur.server.settings import Settings

Result = TypeVar("Result")

_SECONDS_FOR_A_CALL = 8
_SECONDS_FOR_A_PICTURE = 60
_SECONDS_FOR_A_SCRAPE = 2


class ReviewService:
    """Use it from one event loop. A successor replaces a worker of a server that is running."""

    def __init__(
        self, settings: Settings, store: MetricStore, memory: PixelMemory, *, is_successor: bool
    ) -> None:
        assert settings.review
        self._settings, self._memory = settings, memory
        self.database = database = Database(settings.review, create=not is_successor, open=False)
        self.labelling = Labelling(database, lease_seconds=settings.lease_time)
        self.monitors = Monitors(database)
        self._keeper = keeper = StoreKeeper(database, settings, store, self.monitors)
        self._missed = REVIEW_MISSED.cells(store, {})
        room = settings.max_bytes_in_flight // 4
        self._queue = CaseQueue(keeper.commit, room=room, missed=self._missed)
        keeper.start(must_be_found=not is_successor, on_write=self._queue.unstick)
        weakref.finalize(self, keeper.stop)
        self._calls = ThreadPoolExecutor(4, "review")
        # One at a time, since a file counts as held only once it is a reply.
        self._pictures = ThreadPoolExecutor(1, "review-picture")
        self._scrape: asyncio.Future[None] | None = None
        self._scraped: Readings = {}

    def case_for(
        self,
        answer: AnswerDict,
        *,
        image: bytes,
        sha256: str,
        options: Options,
        model: ModelInfo,
        terms: Terms | None,
    ) -> NewCase | None:
        """The case that an answer opens, if it needs a person or is drawn for the audit."""
        upload, secret = _upload(image, sha256, options), self.database.secret
        audit = is_drawn(upload, share=self._settings.audit_share, secret=secret)
        if (priority := priority_of(answer)) == Priority.audit and not audit:
            return None
        # The critical bound counts an uncertified stratum's images too, as withheld.
        certificate = terms.certificate if terms else None
        id = case_id(upload, model, secret=secret) if secret else ""
        return NewCase(id, upload, model, certificate, answer, audit, priority)

    def cases_for_series(
        self,
        verdict: dict[str, Any],
        frames: Sequence[tuple[bytes, str, AnswerDict]],
        options: Options,
        model: ModelInfo,
    ) -> list[NewCase]:
        """Each frame's, if the verdict needs a person. Frames are no random sample to audit."""
        if (priority := priority_of(verdict)) == Priority.audit:
            return []
        cases, secret, group = [], self.database.secret, options.group or frames[0][1]
        for image, sha256, answer in frames:
            upload = _upload(image, sha256, options)._replace(group=group)
            id = case_id(upload, model, secret=secret) if secret else ""
            cases.append(NewCase(id, upload, model, None, answer, False, priority))
        return cases

    async def keep(self, case: NewCase, *, deadline: float) -> None:
        """Commit a case, and name it in its Answer. It raises only if someone waits for it."""
        if is_needed := case.priority != Priority.audit:
            case.answer["review_case"] = case.id
        if case.id:
            outcome = await self._queue.add(case, deadline=deadline)
        else:  # The store has not been open yet.
            outcome = None
            self._missed[0] += case.audit
        if is_needed and outcome in (None, "no room"):
            raise ReviewStoreFullError() if outcome else _unusable()

    async def call(self, work: Callable[[], Result]) -> Result:
        """Run something that uses the store."""
        return await self._run(self._calls, work, _SECONDS_FOR_A_CALL)

    async def image(self, id: str) -> StoredImage:
        read = partial(read_image, self.database, id)
        return await self._run(self._pictures, read, _SECONDS_FOR_A_PICTURE)

    async def preview(self, id: str) -> Preview:
        def draw() -> Preview:
            image = read_image(self.database, id)
            return preview(image, max_pixels=self._settings.max_pixels, hold=self._memory.held)

        return await self._run(self._pictures, draw, _SECONDS_FOR_A_PICTURE)

    async def readings(self) -> Readings:
        """The store's metrics. In an outage the last ones stand, so that no alert clears."""
        if self._scrape is None or self._scrape.done():
            self._scrape = asyncio.wrap_future(self._calls.submit(self._read))
        await asyncio.wait([self._scrape], timeout=_SECONDS_FOR_A_SCRAPE)
        return metrics.health(is_up=self._keeper.is_up) | self._scraped

    async def close(self) -> None:
        await self._queue.finish()
        await asyncio.to_thread(self._keeper.stop)

    def _read(self) -> None:
        with suppress(ReviewStoreError):
            readings = metrics.contents(read_backlog(self.database), self.database.totals())
            for model, risk, found in self.monitors.read_all():
                readings |= metrics.monitor(model, risk, found)
            self._scraped = readings

    async def _run(self, pool: Executor, work: Callable[[], Result], seconds: float) -> Result:
        """The store's errors name its address, so they go to the log and not to the caller."""
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(pool.submit(work))
        except (ReviewStoreError, TimeoutError) as error:
            self._keeper.report(str(error) or "The review store does not answer.")
            raise _unusable() from None


def _upload(image: bytes, sha256: str, options: Options) -> Upload:
    return Upload(image, sha256, options.frame, options.channels, options.source, options.group)


def _unusable() -> ReviewStoreError:
    return ReviewStoreError(
        "The review store cannot be used, so no case or label can be kept. Send it again shortly. "
        "The server's log has the cause."
    )

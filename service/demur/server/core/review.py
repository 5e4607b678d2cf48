"""Review in one worker: keeps cases before their answers leave, and watches over the store."""

import asyncio
import logging
import math
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from threading import Thread
from time import monotonic, perf_counter, sleep, thread_time
from typing import TypeVar

from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict, Task
from demur.monitoring.monitor import Readings as MonitorReadings
from demur.policy.rules import RULES
from demur.review.audit_sample import AuditSample
from demur.review.cases import NewCase, Upload
from demur.review.database import Database
from demur.review.errors import ReviewStoreError, ReviewStoreFullError
from demur.review.hashes import case_id, is_drawn
from demur.review.intake import Intake
from demur.review.labelling import Labelling
from demur.review.lookups import read_backlog, read_image
from demur.review.pictures import as_png
from demur.schema.certificates import Certificate
from demur.schema.errors import DemurError
from demur.schema.manifest import Certified
from demur.schema.model_info import ModelInfo
from demur.server.core.batcher import Batcher
from demur.server.core.memory import PixelMemory
from demur.server.core.options import Options
from demur.server.metrics import review as metrics
from demur.server.metrics.families import REVIEW_MISSED
from demur.server.metrics.store import MetricStore, Readings
from demur.server.settings import Settings

logger = logging.getLogger("demur")
Result = TypeVar("Result")

_CASES_A_COMMIT = 64
_LULL_SECONDS = 0.002
_MOST_SECONDS_TO_A_LULL = 0.05
_SECONDS_FOR_A_CALL = 20
_SECONDS_FOR_A_SCRAPE = 2
_SECONDS_BETWEEN_CHECKS = 2
# A check writes little, so on a full disk it can pass while every case fails.
_SECONDS_A_FAILURE_STANDS = 5
_LONGEST_SIDE_SHOWN = 4096


class ReviewService:
    """Opens the store, or raises. Use it from one event loop; the store's work runs in threads."""

    def __init__(
        self, location: str, settings: Settings, store: MetricStore, memory: PixelMemory
    ) -> None:
        self._settings, self._memory = settings, memory
        self.database = database = Database(location)
        weakref.finalize(self, database.close)
        self.labelling = Labelling(database, lease_seconds=settings.lease_time)
        self.is_drawn = partial(is_drawn, share=settings.audit_share, secret=database.secret)
        self._intake = Intake(
            database, keep_days=settings.keep_days, max_bytes=settings.max_review_bytes
        )
        # Cases that arrive during one commit, or before a lull, share the next.
        self._commits: Batcher[NewCase, None] = Batcher(
            self._intake.add,
            lambda *_: None,
            max_size=_CASES_A_COMMIT,
            executor=ThreadPoolExecutor(1, "review-commit"),
        )
        self._lull: asyncio.Task[None] | None = None
        self._calls = ThreadPoolExecutor(4, "review")
        self._previews = ThreadPoolExecutor(1, "review-preview")
        self._sample_of = lru_cache(maxsize=64)(partial(AuditSample, database))
        self._missed = REVIEW_MISSED.cells(store, {})
        self._scrape: asyncio.Future[Readings] | None = None
        self._checked, self._check_found = monotonic(), self._check()
        self._failed = -math.inf
        Thread(target=_keep_house, args=(weakref.ref(self),), daemon=True).start()

    def problem(self) -> ReviewStoreError | None:
        """Why a referral would fail now, if it would. This does not wait for the store."""
        if self._check_found is ReviewStoreFullError:
            return ReviewStoreFullError()
        has_failed = monotonic() - self._failed < _SECONDS_A_FAILURE_STANDS
        return _unusable() if self._check_found or has_failed or self._hangs() else None

    def check(self) -> None:
        if problem := self.problem():
            raise problem

    @staticmethod
    def upload(image: bytes, sha256: str, options: Options) -> Upload:
        return Upload(image, sha256, options.frame, options.channels, options.source)

    def name_case(self, answer: AnswerDict, upload: Upload, model: ModelInfo) -> None:
        """Give a referral its `review_case`, which is known before the case is stored."""
        if answer["decision"]["action"] == "refer":
            answer["review_case"] = case_id(upload, model, secret=self.database.secret)

    async def keep(
        self,
        answer: AnswerDict,
        upload: Upload,
        model: ModelInfo,
        certificate: Certificate | None,
        *,
        audit: bool,
        by: float,
    ) -> None:
        """Commit a case. Only a referral fails if that does, since nobody waits on the others."""
        id = answer["review_case"] or case_id(upload, model, secret=self.database.secret)
        try:
            if self._hangs():
                raise _unusable()
            if by - perf_counter() > 1:  # A near deadline matters more than a shared commit.
                if self._lull is None or self._lull.done():
                    self._lull = asyncio.create_task(_next_lull())
                await asyncio.shield(self._lull)
            case = NewCase(id, upload, model, certificate, answer, audit)
            await self._awaited(self._commits.submit(case, deadline=by))
        except ReviewStoreError as error:
            if isinstance(error, ReviewStoreFullError):
                self._check_found = ReviewStoreFullError
            else:
                self._failed = monotonic()
            self._missed[0] += audit
            if answer["review_case"]:
                raise
        else:
            self._failed = -math.inf

    async def call(self, work: Callable[[], Result]) -> Result:
        """Run something that uses the store."""
        return await self._awaited(asyncio.wrap_future(self._calls.submit(work)))

    async def preview(self, id: str) -> bytes:
        def draw() -> bytes:
            image, most = read_image(self.database, id), self._settings.max_pixels
            hold = self._memory.held
            return as_png(image, longest_side=_LONGEST_SIDE_SHOWN, max_pixels=most, hold=hold)

        return await self._awaited(asyncio.wrap_future(self._previews.submit(draw)), seconds=60)

    def monitor(self, model: Classifier, certified: list[Certified]) -> list[MonitorReadings]:
        """This waits for the store, so pass it to `call`."""
        info = model.info
        return self._sample_of(info.name, info.version, (*info.classes,), model.policy).read(
            certified
        )

    async def readings(self, models: Iterable[Task]) -> Readings:
        """The store's metrics, which are the same for every worker. A slow store's are left out."""
        if self._scrape is None or self._scrape.done():
            classifiers = [each for each in models if isinstance(each, Classifier)]
            self._scrape = asyncio.wrap_future(self._calls.submit(self._read, classifiers))
        done, _ = await asyncio.wait([self._scrape], timeout=_SECONDS_FOR_A_SCRAPE)
        health = metrics.health(is_up=not self.problem(), limit=self._settings.max_review_bytes)
        return health | (done.pop().result() if done else {})

    def tidy(self) -> None:
        """Delete old images, and find out whether the store works. This waits for the store."""
        with suppress(ReviewStoreError):  # The check reports it.
            while self._intake.expire():
                self._checked = monotonic()
                sleep(0.1)  # Other processes' writes get their turn.
        self._check_found = self._check(known=self._check_found)
        self._checked = monotonic()

    def _check(self, known: object = None) -> type[ReviewStoreError] | None:
        try:
            self._intake.check()
        except ReviewStoreError as error:
            if type(error) is not known:
                logger.error("%s", error)
            return type(error)
        return None

    def _hangs(self) -> bool:
        return monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS + _SECONDS_FOR_A_CALL

    def _read(self, models: list[Classifier]) -> Readings:
        try:
            monitors: Readings = {}
            for model in models:
                certified = [
                    each for rule in RULES for each in model.graph.calibration.certified(rule)
                ]
                for claims, found in zip(certified, self.monitor(model, certified), strict=True):
                    monitors |= metrics.monitor(model.info, claims[None].risk, found)
            used = self.database.totals().image_bytes
            return metrics.contents(read_backlog(self.database), used) | monitors
        except DemurError:
            return {}

    async def _awaited(
        self, work: asyncio.Future[Result], *, seconds: float = _SECONDS_FOR_A_CALL
    ) -> Result:
        """The store's errors name its address, so they go to the log and not to the caller."""
        try:
            async with asyncio.timeout(seconds):
                return await work
        except ReviewStoreFullError:
            raise
        except (ReviewStoreError, TimeoutError) as error:
            if not self.problem():
                logger.error("%s", str(error) or "The review store does not answer.")
            raise _unusable() from None


async def _next_lull() -> None:
    """Wait until the event loop is idle, or has done its share of other work.

    A commit costs as much as ten more cases in it, so a busy worker gathers a few.
    """
    began = thread_time()
    while (before := thread_time()) - began < _MOST_SECONDS_TO_A_LULL:
        await asyncio.sleep(_LULL_SECONDS)
        if thread_time() - before < _LULL_SECONDS / 4:
            return


def _unusable() -> ReviewStoreError:
    return ReviewStoreError(
        "The review store cannot be used, so no referral or label can be kept. Send it again "
        "shortly. The server's log has the cause."
    )


def _keep_house(owner: weakref.ref[ReviewService]) -> None:
    """Runs for as long as the service is in use."""
    while service := owner():
        service.tidy()
        del service
        sleep(_SECONDS_BETWEEN_CHECKS)

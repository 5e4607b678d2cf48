"""Looks after the review store from a thread: opens it, deletes old images, and logs trouble."""

import gc
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from queue import SimpleQueue
from threading import Event, Thread, current_thread
from time import monotonic

from demur.review import deletion
from demur.review.cases import NewCase
from demur.review.database import Database
from demur.review.deletion import Deleted
from demur.review.errors import ReviewOutageError, ReviewStoreError
from demur.review.intake import Intake
from demur.server.core.case_queue import Outcome
from demur.server.core.monitors import Monitors
from demur.server.metrics.review import deletion_counters
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

logger = logging.getLogger("demur")
_SECONDS_BETWEEN_ROUNDS = 2
_SECONDS_A_CHECK_STANDS = 10
_SECONDS_BETWEEN_REPEATS = 60
_WHY = {"age": "older than --keep-days", "room": "to stay within --max-review-bytes"}


class StoreKeeper:
    def __init__(
        self, database: Database, settings: Settings, store: MetricStore, monitors: Monitors
    ) -> None:
        self._database, self._settings, self._monitors = database, settings, monitors
        self._deleted: SimpleQueue[Counter[Deleted]] = SimpleQueue()
        self._counters = deletion_counters(store)
        self._intake = Intake(database, self._deleted.put)
        self._has_set_limits = False
        self._passed = -math.inf
        self._reported: dict[str, float] = {}
        self._stopping = Event()

    @property
    def is_up(self) -> bool:
        """A check that hangs never fails, so one that passed stands only for a while."""
        return monotonic() - self._passed < _SECONDS_A_CHECK_STANDS

    def start(self, *, must_be_found: bool, on_write: Callable[[], None]) -> None:
        """A wrong path or password raises if the store `must_be_found`. An outage never does."""
        if must_be_found:
            try:
                self._open()
                self._check()
            except ReviewOutageError as error:
                self.report(f"{error} Images that need a person fail until it is back.")
        self._thread = Thread(target=self._keep, args=(on_write,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread is not current_thread():  # The garbage collector may call this anywhere.
            self._thread.join(_SECONDS_BETWEEN_ROUNDS)

    def commit(self, batch: list[NewCase]) -> Sequence[Outcome]:
        """This waits for the store. It never raises."""
        try:
            if self._has_set_limits:
                outcomes = self._intake.add(batch)
                if "no room" in outcomes:
                    self.report(
                        "A case did not fit in the review store. Label the open cases, or raise "
                        "--max-review-bytes."
                    )
                return outcomes
        except Exception as error:
            self._report_error(error)
        gc.collect(1)  # A database's error is in reference cycles, which would hold the images.
        return [None] * len(batch)

    def report(self, trouble: str) -> None:
        """Log it, but not for every request that meets it. Any thread may call this."""
        if (now := monotonic()) - self._reported.get(trouble, -math.inf) > _SECONDS_BETWEEN_REPEATS:
            self._reported = dict([*self._reported.items()][-20:]) | {trouble: now}
            logger.error("%s", trouble)

    def _keep(self, on_write: Callable[[], None]) -> None:
        with closing(self._database):
            while not self._stopping.is_set():
                try:
                    self._open()
                    self._expire()
                    self._check()
                    on_write()
                except Exception as error:
                    self._passed = -math.inf
                    self._report_error(error)
                try:  # A store that takes no writes may still be read.
                    if self._database.secret:
                        self._monitors.log_news()
                except Exception as error:
                    self._report_error(error)
                self._count_deletions()
                self._stopping.wait(_SECONDS_BETWEEN_ROUNDS)
            self._count_deletions()

    def _open(self) -> None:
        """The limits are set once, and before any image is deleted under the earlier ones."""
        database, settings = self._database, self._settings
        if not database.secret:
            database.open()
        if not self._has_set_limits:
            database.check(keep_days=settings.keep_days, max_bytes=settings.max_review_bytes)
            self._has_set_limits = True
            if database.totals().keep_days is None:
                logger.warning("The review store keeps its images until you pass --keep-days.")

    def _expire(self) -> None:
        while gone := deletion.expire(self._database):
            self._deleted.put(gone)
            self._passed = monotonic()
            if self._stopping.wait(0.1):  # Other writes get their turn.
                return

    def _check(self) -> None:
        self._database.backend.keep_reserve()
        self._database.check()
        self._database.require_room()
        if self._reported and not self.is_up:
            logger.info("The review store works again.")
            self._reported = {}
        self._passed = monotonic()

    def _report_error(self, error: Exception) -> None:
        known = isinstance(error, ReviewStoreError)
        self.report(str(error) if known else f"The review store failed: {error!r}")

    def _count_deletions(self) -> None:
        gone: Counter[Deleted] = Counter()
        while not self._deleted.empty():
            gone += self._deleted.get()
        for kind, count in gone.items():
            self._counters[kind][0] += count
            which = "labelled" if kind.is_labelled else "unlabelled audit"
            logger.info("Deleted the images of %d %s cases, %s.", count, which, _WHY[kind.cause])

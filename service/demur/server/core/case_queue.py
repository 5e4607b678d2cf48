"""Where a worker's cases wait for their commit. Nothing else that serves an image meets the store.

However long the store takes, a request waits here for a few seconds at most, and the cases that
outlast their requests hold a fixed amount of memory.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import TypeAlias

from demur.review.cases import NewCase, Priority
from demur.review.intake import Stored
from demur.server.metrics.store import Cells

Outcome: TypeAlias = Stored | None
"""None if the store failed, or was too slow."""

_CASES_A_COMMIT = 64
_BYTES_OF_AN_ANSWER = 16 << 10
_PATIENCE, _BRIEFLY = 5.0, 0.5
_LULL_SECONDS = 0.002
_MOST_SECONDS_TO_A_LULL = 0.05


class CaseQueue:
    """Use it from one event loop. `commit` runs on a thread, and `missed` counts lost draws."""

    def __init__(
        self, commit: Callable[[list[NewCase]], Sequence[Outcome]], *, room: int, missed: Cells
    ) -> None:
        self._commit, self._room, self._missed = commit, room, missed
        self._thread = ThreadPoolExecutor(1, "review-commit")
        self._waiting: dict[asyncio.Future[Outcome], NewCase] = {}
        self._bytes = 0
        self._draining: asyncio.Task[None] | None = None
        self._is_pressed = False
        self._stuck_since: float | None = None

    async def add(self, case: NewCase, *, deadline: float) -> Outcome:
        """A case that is only for the audit stays queued when its request has stopped waiting."""
        now, is_needed = perf_counter(), case.priority != Priority.audit
        stuck = now - (self._stuck_since or now)
        is_crowded = self._bytes and self._bytes + _size(case) > self._room
        if is_crowded and (stuck > _BRIEFLY or not is_needed):
            self._missed[0] += case.audit
            return None
        self._waiting[future := asyncio.get_running_loop().create_future()] = case
        self._bytes += _size(case)
        self._is_pressed |= deadline - now < 1
        self._draining = self._draining or asyncio.create_task(self._drain())
        if is_needed:  # A crowd holds the room for uploads that other requests need.
            seconds = 2 * _BRIEFLY if is_crowded or stuck > _PATIENCE else _PATIENCE
        else:
            seconds = min(_BRIEFLY - stuck, (deadline - now) / 2)
        try:
            if seconds > 0:
                await asyncio.wait([future], timeout=seconds)
        finally:
            if is_needed and future in self._waiting:
                del self._waiting[future]
                self._settle(future, case, None)
        return future.result() if future.done() else None

    def unstick(self) -> None:
        """The store has taken some other write. Any thread may call this."""
        self._stuck_since = perf_counter() if self._draining else None

    async def finish(self) -> None:
        """Give the cases that outlasted their requests a last chance."""
        if self._draining:
            await asyncio.wait([self._draining], timeout=_BRIEFLY)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await _next_lull(lambda: self._is_pressed)
                self._is_pressed = False
                if batch := self._take():
                    await self._commit_all(batch)
                del batch
        finally:
            self._draining = None

    def _take(self) -> dict[asyncio.Future[Outcome], NewCase]:
        batch: dict[asyncio.Future[Outcome], NewCase] = {}
        size = 0
        while self._waiting and len(batch) < _CASES_A_COMMIT:
            future = next(iter(self._waiting))
            if (size := size + _size(self._waiting[future])) > self._room and batch:
                break
            batch[future] = self._waiting.pop(future)
        return batch

    async def _commit_all(self, batch: dict[asyncio.Future[Outcome], NewCase]) -> None:
        began = perf_counter()
        self._stuck_since = self._stuck_since or began
        outcomes = await asyncio.wrap_future(self._thread.submit(self._commit, [*batch.values()]))
        if any(outcomes) or perf_counter() - began < _BRIEFLY:  # A quick failure holds nobody up.
            self._stuck_since = None
        for (future, case), outcome in zip(batch.items(), outcomes, strict=True):
            self._settle(future, case, outcome)

    def _settle(self, future: asyncio.Future[Outcome], case: NewCase, outcome: Outcome) -> None:
        self._bytes -= _size(case)
        self._missed[0] += case.audit and outcome != "whole"
        future.set_result(outcome)


def _size(case: NewCase) -> int:
    return len(case.upload.data) + _BYTES_OF_AN_ANSWER


async def _next_lull(is_pressed: Callable[[], bool]) -> None:
    """Wait until the event loop is idle, or has done its share of other work.

    A commit costs as much as ten more cases in it, so a busy worker gathers a few.
    """
    began = thread_time()
    while (before := thread_time()) - began < _MOST_SECONDS_TO_A_LULL and not is_pressed():
        await asyncio.sleep(_LULL_SECONDS)
        if thread_time() - before < _LULL_SECONDS / 4:
            return

"""Gathers items that arrive one at a time into batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from time import perf_counter
from typing import Generic, TypeAlias, TypeVar

from demur.server.errors import DeadlineError

Item = TypeVar("Item")
Result = TypeVar("Result")
_Entry: TypeAlias = tuple[Item, float, asyncio.Future[Result]]
# A request is read in one turn of the loop, checked in the next, and decoded in the third.
_TURNS_TO_ARRIVE = 3


class Batcher(Generic[Item, Result]):
    """A batch is whatever has arrived by the time it can run: no timer holds an item back.

    `run` gives each item its result or its exception. It is called on `executor`, or without one
    on the event loop, which saves two thread switches. `record` is called on the loop with the
    results that are about to be handed out, and the times at which `run` began and ended.
    """

    def __init__(
        self,
        run: Callable[[list[Item]], Sequence[Result | Exception]],
        record: Callable[[list[tuple[Item, Result]], float, float], None],
        *,
        max_size: int,
        executor: Executor | None,
    ) -> None:
        self._run = run
        self._record = record
        self._max_size = max_size
        self._executor = executor
        self._queue: deque[_Entry[Item, Result]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: Item, *, deadline: float) -> asyncio.Future[Result]:
        """The item is dropped if the future is cancelled or `perf_counter` passes `deadline`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._queue.append((item, deadline, future))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self._queue:
                await self._let_arrivals_join()
                if batch := self._take():
                    await self._settle(batch)
        finally:
            self._draining = None

    async def _let_arrivals_join(self) -> None:
        """Yield to the loop until it brings nothing new. An idle turn takes microseconds."""
        while True:
            before = len(self._queue)
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)
            if not before < len(self._queue) < self._max_size:
                return

    def _take(self) -> list[_Entry[Item, Result]]:
        batch: list[_Entry[Item, Result]] = []
        now = perf_counter()
        while self._queue and len(batch) < self._max_size:
            if _is_wanted(entry := self._queue.popleft(), now):
                batch.append(entry)
        return batch

    async def _settle(self, batch: list[_Entry[Item, Result]]) -> None:
        items = [item for item, _, _ in batch]
        try:
            began = perf_counter()
            if self._executor is None:
                results = self._run(items)
            else:
                results = await asyncio.wrap_future(self._executor.submit(self._run, items))
            ended = perf_counter()
            futures, done = [], []
            for entry, result in zip(batch, results, strict=True):
                if not _is_wanted(entry, ended):
                    continue
                if isinstance(result, Exception):
                    entry[2].set_exception(result)
                else:
                    futures.append(entry[2])
                    done.append((entry[0], result))
            if done:
                self._record(done, began, ended)
        except Exception as error:  # The waiters report it, and the next batch starts afresh.
            for _, _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for future, (_, result) in zip(futures, done, strict=True):
                future.set_result(result)


def _is_wanted(entry: _Entry[Item, Result], now: float) -> bool:
    _, deadline, future = entry
    if future.done():
        return False
    if now > deadline:
        future.set_exception(DeadlineError())
        return False
    return True

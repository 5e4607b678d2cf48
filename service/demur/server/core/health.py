"""Whether the server can answer now: what the readiness routes report."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from demur.server.errors import NotReadyError
from demur.server.metrics.recorders import ServerMetrics

logger = logging.getLogger("demur")
_SECONDS_BETWEEN_CHECKS = 1
_SECONDS_FOR_A_CHECK = 2.5


class _Check(NamedTuple):
    part: str
    probe: Callable[[], object]
    is_costly: bool


class Health:
    """A failed request only prompts the checks, so no sender can make a sound server unready."""

    def __init__(self, metrics: ServerMetrics) -> None:
        self._metrics = metrics
        self._checks: list[_Check] = []
        self._thread = ThreadPoolExecutor(1, "health")
        self._running: Future[str | None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._is_suspect = False
        self._fault: str | None = None

    def add(self, part: str, probe: Callable[[], object], *, is_costly: bool = False) -> None:
        """`probe` may block, and raises while `part` is unusable.

        A costly one runs only after a request has failed, and from then until it passes.
        """
        self._checks.append(_Check(part, probe, is_costly))

    def suspect(self) -> None:
        """Check every second until all is well, because an unready server gets no requests."""
        self._is_suspect = True
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())

    async def fault(self) -> NotReadyError | None:
        """Why this worker or one of its siblings cannot answer, if it cannot."""
        if part := await self._check():
            self.suspect()
            return NotReadyError(f"The server cannot use {part}. Its log has the cause.")
        if self._metrics.is_a_peer_failing():
            return NotReadyError("A worker cannot answer. The server's log has the cause.")
        return None

    async def _watch(self) -> None:
        while self._is_suspect:
            self._is_suspect = False
            if await self._check():
                self._is_suspect = True
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)

    async def _check(self) -> str | None:
        if self._running is None or self._running.done():
            is_watching = self._watcher is not None and not self._watcher.done()
            checks = [each for each in self._checks if is_watching or not each.is_costly]
            if not checks:
                return None
            self._running = self._thread.submit(self._first_fault, checks)
        running = self._running
        await asyncio.wait([asyncio.wrap_future(running)], timeout=_SECONDS_FOR_A_CHECK)
        part = running.result() if running.done() else "a part that has hung"
        self._metrics.failing[0] = bool(part)
        return part

    def _first_fault(self, checks: list[_Check]) -> str | None:
        for part, probe, _ in checks:
            try:
                probe()
            except Exception as error:
                if part != self._fault:
                    logger.error("Not ready: cannot use %s. %s", part, error)
                self._fault = part
                return part
        if self._fault:
            logger.info("Ready again.")
        self._fault = None
        return None

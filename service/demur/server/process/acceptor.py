"""Accepts a worker's connections, up to a limit that leaves it files for its own work."""

import asyncio
import logging
import resource
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from ssl import SSLContext
from time import monotonic

from demur.server.http.connection import Connection
from demur.server.settings import Settings

logger = logging.getLogger("demur")
# For the decision log, the review store, and modules that are imported on first use.
_FILES_KEPT = 128
_SECONDS_TO_SPEAK = 0.25
_SECONDS_BETWEEN_TRIES = 0.02
# Otherwise the kernel takes megabytes of a reply, and a slow reader looks like a stalled one.
_UNSENT_BYTES = 128 * 1024


class Acceptor:
    """At the limit, a connection that is waiting for its client makes room for a new one.

    uvloop would accept one a turn, so a burst would wait for seconds, and be reset at a shutdown.
    """

    def __init__(
        self,
        listener: socket.socket,
        settings: Settings,
        *,
        tls: SSLContext | None,
        connections: Collection[Connection],
        new_connection: Callable[[], Connection],
    ) -> None:
        self._listener, self._tls = listener, tls
        self._connections, self._new_connection = connections, new_connection
        self._handshake_timeout = settings.read_timeout if tls else None
        self._limit = _connection_limit(settings.max_connections)
        self._opening: dict[asyncio.Task[None], float] = {}
        listener.setblocking(False)
        with suppress(OSError, AttributeError):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)

    @property
    def count(self) -> int:
        return len(self._connections) + len(self._opening)

    def listen(self) -> None:
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def close(self) -> None:
        """Take those that are already waiting, and no more."""
        self._accept()
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        if self.count >= self._limit:
            self._make_room()
            self._pause(_SECONDS_BETWEEN_TRIES)
        while self.count < self._limit:
            try:
                client, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:  # Out of file descriptors, as a rule.
                logger.warning("Cannot accept connections for now: %s", error.strerror)
                self._pause(1)
                return
            task = asyncio.create_task(self._open(client))
            self._opening[task] = monotonic()
            task.add_done_callback(self._opening.pop)

    def _pause(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._listener)
        loop.call_later(seconds, self.listen)

    def _make_room(self) -> None:
        """Close those that never asked for anything, or else idle ones, or else stalled uploads."""
        waiting: list[tuple[int, float, Callable[[], object]]] = []
        waiting += ((0, since, task.cancel) for task, since in self._opening.items())
        for each in self._connections:
            if not each.is_answering:
                rank = 0 if not each.cycle else 1 if each.cycle.response_complete else 2
                waiting.append((rank, each.quiet_since, each.transport.abort))
        waiting.sort(key=lambda each: each[:2])
        latest = monotonic() - _SECONDS_TO_SPEAK
        for _, since, close in waiting[: 1 + self._limit // 16]:
            if since < latest:
                close()

    async def _open(self, client: socket.socket) -> None:
        with suppress(OSError):  # The client left, or failed the TLS handshake.
            await asyncio.get_running_loop().connect_accepted_socket(
                self._new_connection,
                client,
                ssl=self._tls,
                ssl_handshake_timeout=self._handshake_timeout,
            )


def _connection_limit(wanted: int) -> int:
    """Raise the soft limit on open files to fit `wanted` connections. Return how many do fit."""
    needed = wanted + _FILES_KEPT
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (needed if each == resource.RLIM_INFINITY else each for each in limits)
    if soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), limits[1]))
            soft = min(needed, hard)
    if soft >= needed:
        return wanted
    fitting = min(wanted, max(soft - _FILES_KEPT, soft // 2))
    logger.warning("A limit of %d open files allows only %d connections.", soft, fitting)
    return fitting

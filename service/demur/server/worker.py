"""One worker process: uvicorn on a socket that the supervisor gave it."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from types import FrameType

import uvicorn

from demur.schema.errors import UsageError
from demur.server.app import create_app
from demur.server.connection import Connection
from demur.server.front import Front
from demur.server.service import Service
from demur.server.settings import Settings
from demur.server.tally import Tally

logger = logging.getLogger("demur")
# Longer than a load balancer's usual 60, so that it never reuses a connection as that closes.
_KEEP_ALIVE_SECONDS = 75
_SECONDS_FOR_FIRST_BYTES = 0.25
# glibc keeps what a burst of large uploads has freed, hundreds of megabytes, until it is asked.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def run_worker(
    settings: Settings,
    listener: socket.socket,
    *,
    tally: Tally,
    peers: Iterable[Tally],
    supervisor: int,
    on_ready: Callable[[Service], None],
) -> None:
    app = create_app(settings, tally=tally, peers=peers)
    service = app.state.service
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    config = uvicorn.Config(
        Front(app, service),  # The app has its own, but behind some microseconds of FastAPI's.
        http=Connection,
        ws="none",
        log_config=None,
        access_log=settings.access_log,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.shutdown_timeout,  # type: ignore[arg-type]
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise UsageError(
            f"Cannot use {settings.tls_cert} for TLS: {error}. Pass a PEM certificate and its key."
        ) from error
    # What is loaded by now stays for good, and a batch's objects are freed without a collection.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    _Worker(config, service, listener, supervisor, on_ready).run(sockets=[])


class _Worker(uvicorn.Server):
    """Accepts connections itself. uvloop takes one for each turn of the loop, so that under load
    a burst of them would wait for seconds, and those still waiting at shutdown would be reset."""

    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        listener: socket.socket,
        supervisor: int,
        on_ready: Callable[[Service], None],
    ) -> None:
        super().__init__(config)
        self._service = service
        self._listener = listener
        self._supervisor = supervisor
        self._on_ready = on_ready
        self._drain_time = service.settings.drain_time
        self._requests_a_second_ago = 0
        self._opening: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._listener.setblocking(False)
        self._listen()
        self._on_ready(self._service)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.intake.draining = self.should_exit = True
        if sig == signal.SIGINT:
            self._drain_time = 0  # Someone at a terminal has no load balancer to warn.

    async def on_tick(self, counter: int) -> bool:
        if os.getppid() != self._supervisor:
            self.handle_exit(signal.SIGTERM, None)
        if counter % 3 == 0:
            now, timeout = monotonic(), self._service.settings.read_timeout
            for connection in self._connections():
                connection.close_if_stalled(now=now, timeout=timeout)
        if counter % 10 == 0:
            requests = self.server_state.total_requests
            if _malloc_trim and requests == self._requests_a_second_ago:
                _malloc_trim(ctypes.c_size_t(0))
            self._requests_a_second_ago = requests
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.server_state.lame_duck = True
        for connection in self._connections():
            connection.retire(within=self._drain_time)
        await asyncio.sleep(self._drain_time)
        asyncio.get_running_loop().remove_reader(self._listener)
        self._accept()
        self._listener.close()
        if self._opening or self.server_state.connections:
            await asyncio.sleep(_SECONDS_FOR_FIRST_BYTES)
        await super().shutdown(sockets)

    def _connections(self) -> list[Connection]:
        return [each for each in self.server_state.connections if isinstance(each, Connection)]

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:  # Out of file descriptors, as a rule.
                logger.warning("Cannot accept connections for now: %s", error.strerror)
                loop.remove_reader(self._listener)
                loop.call_later(1, self._listen)
                return
            task = loop.create_task(self._open(client))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, client: socket.socket) -> None:
        tls = self.config.ssl
        with suppress(OSError):  # The client left, or failed the TLS handshake.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(self.config, self.server_state, self.lifespan.state),
                client,
                ssl=tls,
                ssl_handshake_timeout=self._service.settings.read_timeout if tls else None,
            )

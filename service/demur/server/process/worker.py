"""One worker process: uvicorn on a socket that the supervisor gave it."""

import asyncio
import gc
import logging
import os
import re
import signal
import socket
from collections.abc import Set
from multiprocessing.connection import Connection as Pipe
from threading import Thread
from time import monotonic
from types import FrameType
from typing import cast

import uvicorn

from demur.schema.errors import UsageError
from demur.server.app import build_app
from demur.server.core.memory import return_freed_memory
from demur.server.core.service import Service
from demur.server.http.connection import Connection
from demur.server.http.dispatcher import Dispatcher
from demur.server.process.acceptor import Acceptor
from demur.server.process.reloader import describe, follow_reloads

logger = logging.getLogger("demur")
# Longer than a load balancer's usual 60, so that it never reuses a connection as that closes.
_KEEP_ALIVE_SECONDS = 75
_SECONDS_FOR_FIRST_BYTES = 0.25


def _hide_group(record: logging.LogRecord) -> bool:
    """A request's `group` may name a patient."""
    record.msg, record.args = re.sub(r"(?<=[?&]group=)[^&\s]*", "...", record.getMessage()), ()
    return True


def _configure(service: Service) -> uvicorn.Config:
    settings = service.settings
    (access_log := logging.getLogger("uvicorn.access")).setLevel(logging.INFO)
    access_log.addFilter(_hide_group)
    app = build_app(service)
    config = uvicorn.Config(
        # The app's own dispatcher sits behind FastAPI's call, and behind CORS.
        app if settings.cors_origins else Dispatcher(app, service),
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
            f"Cannot use {settings.tls_cert} and its key for TLS: {error}. Pass both as PEM files."
        ) from error
    return config


class Worker(uvicorn.Server):
    """A uvicorn server that accepts connections itself, and stops if its supervisor has gone."""

    def __init__(
        self, service: Service, listener: socket.socket, pipe: Pipe, supervisor: int
    ) -> None:
        super().__init__(_configure(service))
        self._service = service
        self._supervisor = supervisor
        self._pipe = pipe
        self._drain_time = service.settings.drain_time
        self._requests_a_second_ago = 0
        self._connections = cast(Set[Connection], self.server_state.connections)
        self._acceptor = Acceptor(
            listener,
            service.settings,
            tls=self.config.ssl,
            connections=self._connections,
            new_connection=lambda: Connection(self.config, self.server_state, self.lifespan.state),
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # What is loaded by now stays, and a batch's objects are freed without a collection.
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()
        self._acceptor.listen()
        registry, loop = self._service.registry, asyncio.get_running_loop()
        self._pipe.send(describe(registry.models))
        Thread(target=follow_reloads, args=(self._pipe, registry, loop), daemon=True).start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.limits.draining = self.should_exit = True
        if sig == signal.SIGINT:
            self._drain_time = 0  # Someone at a terminal has no load balancer to warn.

    async def on_tick(self, counter: int) -> bool:
        if os.getppid() != self._supervisor:
            self.handle_exit(signal.SIGTERM, None)
        if counter % 3 == 0:
            now, timeout = monotonic(), self._service.settings.read_timeout
            for connection in [*self._connections]:
                connection.close_if_stalled(now=now, timeout=timeout)
        if counter % 10 == 0:
            requests = self.server_state.total_requests
            if requests == self._requests_a_second_ago:
                return_freed_memory()
            self._requests_a_second_ago = requests
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.server_state.lame_duck = True
        for connection in self._connections:
            connection.retire(within=self._drain_time)
        await asyncio.sleep(self._drain_time)
        self._acceptor.close()
        if self._acceptor.count:
            await asyncio.sleep(_SECONDS_FOR_FIRST_BYTES)
        await super().shutdown(sockets)

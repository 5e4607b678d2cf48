"""Starts the workers, replaces those that die, and stops them.

Only the supervisor reads bundles from the disk, so every worker serves the same bytes.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import TypeAlias

from demur.schema.errors import DemurError, UsageError
from demur.schema.model_info import AnyInfo
from demur.server.core.bundles import Bundles, bundle_paths, read_bundles
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

logger = logging.getLogger("demur")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BACKLOG = 4096
_SECONDS_TO_EXIT = 3
Models: TypeAlias = dict[str, AnyInfo]
"""What a worker has loaded, by the route that each model answers on."""


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    """Carries the worker's models or its error, and closes when the worker dies."""
    models: Models | None = None


def supervise(settings: Settings, *, on_ready: Callable[[int, Models], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the port once every worker is serving."""
    if not hasattr(os, "fork"):
        raise UsageError("demur serve needs Linux or macOS. On Windows, use WSL or Docker.")
    _Supervisor(settings).run(on_ready)


class _Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bundles = read_bundles(bundle_paths(settings))
        # Both outlive a worker: its replacement finds the connections and the counts it left.
        self._listeners = _listen(settings)
        self._stores = [MetricStore() for _ in self._listeners]
        self._children: dict[int, _Child] = {}
        self._signals: list[int] = []
        self._has_served = False

    def run(self, on_ready: Callable[[int, Models], None]) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        try:
            for slot in range(len(self._listeners)):
                self._start(slot)
            while not self._signals:
                ready = wait([child.pipe for child in self._children.values()], timeout=0.05)
                for slot, child in list(self._children.items()):
                    if child.pipe in ready and not self._signals:
                        self._hear(slot, child)
                if not self._has_served and all(c.models for c in self._children.values()):
                    reports = [child.models or {} for child in self._children.values()]
                    self._bundles = _pinned(self._bundles, reports)
                    self._has_served = True
                    on_ready(self._listeners[0].getsockname()[1], reports[0])
        finally:
            self._stop()

    def _start(self, slot: int) -> None:
        pipe, childs_end = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(slot, childs_end, os.getpid())
        )
        # Held back until the child has dropped this process's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        childs_end.close()
        self._children[slot] = _Child(process, pipe)

    def _hear(self, slot: int, child: _Child) -> None:
        try:
            message = child.pipe.recv()
        except EOFError:
            self._replace(slot, child)
            return
        if isinstance(message, Exception):
            raise message
        child.models = message

    def _replace(self, slot: int, child: _Child) -> None:
        child.process.join()
        child.pipe.close()
        status = child.process.exitcode or 0
        how = f"on {signal.strsignal(-status)!r}" if status < 0 else f"with status {status}"
        was_killed = self._has_served and -status in (signal.SIGKILL, signal.SIGTERM)
        if not (child.models or was_killed):
            raise DemurError(f"A worker ended {how} while it loaded the models.")
        logger.warning("Worker %d ended %s. Starting another.", child.process.pid, how)
        self._stores[slot].clear_gauges()
        self._start(slot)

    def _stop(self) -> None:
        """Let the workers finish, until time is up or Ctrl+C is pressed again."""
        for listener in self._listeners:
            listener.close()
        number = self._signals[0] if self._signals else signal.SIGINT
        processes = [child.process for child in self._children.values()]
        for process in processes:
            if process.is_alive() and process.pid:
                os.kill(process.pid, number)
        settings = self._settings
        end = monotonic() + settings.drain_time + settings.shutdown_timeout + _SECONDS_TO_EXIT
        for process in processes:
            while (
                process.is_alive() and monotonic() < end and signal.SIGINT not in self._signals[1:]
            ):
                process.join(0.05)
            process.kill()
            process.join()

    def _work(self, slot: int, pipe: Connection, supervisor: int) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        listener, store = self._listeners[slot], self._stores[slot]
        for other in set(self._listeners) - {listener}:
            other.close()
        gc.disable()  # Until the models are loaded: collecting would only slow the imports.
        from demur.server.core.service import Service
        from demur.server.process.worker import Worker

        peers = [other for other in self._stores if other is not store]
        try:
            service = Service(self._settings, self._bundles, store, *peers)
            Worker(service, listener, pipe, supervisor).run(sockets=[])
        except (DemurError, OSError) as error:
            pipe.send(error)


def _pinned(bundles: Bundles, reports: list[Models]) -> Bundles:
    """Fix each bundle at the precision that the workers chose, for those that replace them."""
    chosen = [{info.name: info.precision for info in report.values()} for report in reports]
    if any(other != chosen[0] for other in chosen):
        raise DemurError("The workers chose different graphs. Pass --precision or --device.")
    return {name: copy._replace(precision=chosen[0][name]) for name, copy in bundles.items()}


def _listen(settings: Settings) -> list[socket.socket]:
    """Open one socket a worker, so that the kernel shares the connections out evenly."""
    host, port, workers = settings.host, settings.port, settings.workers
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # Without SO_REUSEPORT, which would let this server quietly share another demur's port.
        alone = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        if workers == 1 or sys.platform != "linux":
            return [alone] * workers
        address = alone.getsockname()
        alone.close()
        return [
            socket.create_server(address, family=family, backlog=_BACKLOG, reuse_port=True)
            for _ in range(workers)
        ]
    except OSError as error:
        raise DemurError(
            f"Cannot listen on {host} port {port}: {error.strerror}. "
            "Stop what is using it, or change --host or --port."
        ) from error

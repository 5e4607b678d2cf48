"""Starts the workers, replaces those that die, has them reload on SIGHUP, and stops them.

Only the supervisor reads bundles from the disk, so every worker serves the same bytes.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import TypeAlias

from demur.schema.errors import DemurError, UsageError
from demur.schema.model_info import AnyInfo
from demur.server.core.bundles import Bundles, bundle_paths, read_bundles
from demur.server.metrics.families import RELOAD_FAILED, RELOADS
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

logger = logging.getLogger("demur")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BACKLOG = 4096
_SECONDS_TO_EXIT = 3
# Retired versions keep their counters through this many changes of models.
_CHANGES_REMEMBERED = 10
Models: TypeAlias = dict[str, AnyInfo]
"""What a worker has loaded, by the route that each model answers on."""


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    """Closes when the worker dies."""
    is_serving: bool = False
    reply: Models | Exception | None = None


def supervise(settings: Settings, *, on_ready: Callable[[int, Models], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the port once every worker is serving."""
    if not hasattr(os, "fork"):
        raise UsageError("demur serve needs Linux or macOS. On Windows, use WSL or Docker.")
    _Supervisor(settings).run(on_ready)


class _Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wants_reload = False
        self._signals: list[int] = []
        self._had_terminal = os.isatty(2)
        signal.signal(signal.SIGHUP, self._on_hang_up)
        self._paths = bundle_paths(settings)
        self._bundles = read_bundles(self._paths)
        self._versions: deque[set[tuple[str, str]]] = deque(maxlen=_CHANGES_REMEMBERED + 1)
        self._own_store = store = MetricStore()
        self._reloads = {name: RELOADS.cells(store, {"outcome": name}) for name in ("ok", "failed")}
        self._reload_failed = RELOAD_FAILED.cells(store, {})
        # Both outlive a worker: its replacement finds the connections and the counts it left.
        self._listeners = _listen(settings)
        self._stores = [MetricStore() for _ in self._listeners]
        self._children: dict[int, _Child] = {}
        self._has_served = False

    def run(self, on_ready: Callable[[int, Models], None]) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        try:
            for slot in range(len(self._listeners)):
                self._start(slot)
            while not self._signals:
                self._hear_workers()
                children = [*self._children.values()]
                if self._signals or not all(child.is_serving for child in children):
                    continue
                if not self._has_served:
                    models = self._adopt(self._bundles, children)
                    self._has_served = True
                    on_ready(self._listeners[0].getsockname()[1], models)
                elif self._wants_reload:
                    self._wants_reload = False
                    self._reload(children)
        finally:
            self._stop()
            if self._has_served and self._settings.review:
                from demur.review.database import fold_log  # SQLAlchemy is slow to import.

                fold_log(self._settings.review)

    def _on_hang_up(self, *_: object) -> None:
        self._wants_reload = True
        if self._had_terminal and not os.isatty(2):  # Its terminal was closed, which means stop.
            self._signals.append(signal.SIGINT)

    def _reload(self, children: list[_Child]) -> None:
        """Swap the models in every worker or in none. `reloader.py` has the workers' side."""
        logger.info("Reloading the bundles.")
        try:
            bundles = read_bundles(self._paths)
        except Exception as error:  # Whatever is on the disk, the old models go on serving.
            self._report_failure(error)
            return
        self._ask(children, bundles)
        if self._signals:
            return
        try:
            models = self._adopt(bundles, children)
        except DemurError as error:
            self._ask(children, None)
            self._report_failure(error)
            return
        self._ask(children, {version for each in self._versions for version in each})
        self._reload_failed[0] = 0
        self._reloads["ok"][0] += 1
        served = ", ".join(f"{info.name!r} {info.version}" for info in models.values())
        logger.info("Reloaded. Now serving %s.", served)

    def _report_failure(self, error: Exception) -> None:
        self._reload_failed[0] = 1
        self._reloads["failed"][0] += 1
        logger.error("The reload failed, so the old models go on serving. %s", error)

    def _ask(self, children: list[_Child], message: object) -> None:
        """Send `message`, and wait until each worker has replied or died, or a stop is asked."""
        for child in children:
            child.reply = None
            with suppress(OSError):
                child.pipe.send(message)
        while not self._signals and any(c.reply is None and not c.pipe.closed for c in children):
            self._hear_workers()

    def _adopt(self, bundles: Bundles, children: list[_Child]) -> Models:
        """Keep `bundles` for later workers, at the precisions that these chose, or raise."""
        replies = []
        for child in children:
            if not isinstance(child.reply, dict):
                raise DemurError(child.reply or "A worker ended during the reload.")
            replies.append(child.reply)
        chosen = [{info.name: info.precision for info in each.values()} for each in replies]
        if any(other != chosen[0] for other in chosen):
            raise DemurError("The workers chose different graphs. Pass --precision or --device.")
        self._bundles = {n: copy._replace(precision=chosen[0][n]) for n, copy in bundles.items()}
        if (versions := {(i.name, i.version) for i in replies[0].values()}) in self._versions:
            self._versions.remove(versions)
        self._versions.append(versions)
        return replies[0]

    def _start(self, slot: int) -> None:
        pipe, childs_end = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(slot, childs_end, os.getpid())
        )
        # Held back until the child has dropped this process's handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        childs_end.close()
        self._children[slot] = _Child(process, pipe)

    def _hear_workers(self) -> None:
        ready = wait([child.pipe for child in self._children.values()], timeout=0.05)
        for slot, child in list(self._children.items()):
            if child.pipe not in ready or self._signals:
                continue
            try:
                child.reply = child.pipe.recv()
            except (EOFError, OSError):
                child.reply = None
                self._replace(slot, child)
                continue
            if isinstance(child.reply, Exception) and not child.is_serving:
                raise child.reply
            child.is_serving = True

    def _replace(self, slot: int, child: _Child) -> None:
        child.process.join()
        child.pipe.close()
        status = child.process.exitcode or 0
        how = f"on {signal.strsignal(-status)!r}" if status < 0 else f"with status {status}"
        was_killed = self._has_served and -status in (signal.SIGKILL, signal.SIGTERM)
        if not (child.is_serving or was_killed):
            raise DemurError(f"A worker ended {how} while it loaded the models.")
        logger.warning("Worker %d ended %s. Starting another.", child.process.pid, how)
        self._stores[slot].clear_gauges()
        self._start(slot)

    def _stop(self) -> None:
        """Let the workers finish, until time is up or Ctrl+C is pressed again."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Python drops its handlers as it exits.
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
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        listener, store = self._listeners[slot], self._stores[slot]
        for other in set(self._listeners) - {listener}:
            other.close()
        gc.disable()  # Until the models are loaded: collecting would only slow the imports.
        from demur.server.core.service import Service
        from demur.server.process.worker import Worker

        peers = [other for other in (*self._stores, self._own_store) if other is not store]
        try:
            service = Service(
                self._settings, self._bundles, store, peers, is_successor=self._has_served
            )
            del self._bundles  # So that a reload frees them.
            Worker(service, listener, pipe, supervisor).run(sockets=[])
        except (DemurError, OSError) as error:
            pipe.send(error)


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

"""Starts the workers, replaces those that die, and stops them. It loads no model itself."""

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
from pathlib import Path
from time import monotonic
from types import FrameType
from typing import NamedTuple

from demur.schema.errors import DemurError, UsageError
from demur.schema.model_info import AnyInfo
from demur.server.settings import Settings
from demur.server.tally import Tally

logger = logging.getLogger("demur")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BACKLOG = 4096
_SECONDS_TO_EXIT = 3


class Loaded(NamedTuple):
    info: AnyInfo
    folder: Path


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    """Carries one message, the models or an error, and closes when the worker dies."""
    models: list[Loaded] | None = None


def supervise(settings: Settings, *, on_ready: Callable[[int, list[Loaded]], None]) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the port once every worker is serving."""
    if not hasattr(os, "fork"):
        raise UsageError("demur serve needs Linux or macOS. On Windows, use WSL or Docker.")
    _Supervisor(settings).run(on_ready)


class _Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Both outlive a worker: its replacement finds the connections and the counts it left.
        self._listeners = _listen(settings)
        self._tallies = [Tally() for _ in self._listeners]
        self._children: dict[int, _Child] = {}
        self._signals: list[int] = []
        self._has_served = False

    def run(self, on_ready: Callable[[int, list[Loaded]], None]) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, self._note_signal)
        try:
            for slot in range(len(self._listeners)):
                self._start(slot)
            while not self._signals:
                ready = wait([child.pipe for child in self._children.values()], timeout=0.05)
                for slot, child in list(self._children.items()):
                    if child.pipe in ready and not self._signals:
                        self._hear(slot, child)
                if not self._has_served and all(c.models for c in self._children.values()):
                    self._has_served = True
                    on_ready(self._listeners[0].getsockname()[1], self._children[0].models or [])
        finally:
            self._stop()

    def _note_signal(self, number: int, _: FrameType | None) -> None:
        self._signals.append(number)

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
        self._tallies[slot].withdraw_gauges()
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
        listener, tally = self._listeners[slot], self._tallies[slot]
        for other in set(self._listeners) - {listener}:
            other.close()
        gc.disable()  # Until the models are loaded: collecting would only slow the imports.
        from demur.server.worker import run_worker

        try:
            run_worker(
                self._settings,
                listener,
                tally=tally,
                peers=[other for other in self._tallies if other is not tally],
                supervisor=supervisor,
                on_ready=lambda service: pipe.send(
                    [Loaded(service.info(name), folder) for name, folder in service.folders.items()]
                ),
            )
        except (DemurError, OSError) as error:
            pipe.send(error)


def _listen(settings: Settings) -> list[socket.socket]:
    """One socket a worker, so that the kernel shares the connections out evenly."""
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

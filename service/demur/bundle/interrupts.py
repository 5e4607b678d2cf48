"""Keeps files whole when the process is told to stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK")


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a signal to stop until the block ends. Python allows that only on the main thread.

    A signal mask would not do: the signal would go to another thread, and end the process there.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if is_main and hasattr(signal, name)]
    # A handler that was not set from Python reads as None, and could not be put back.
    handlers = {each: found for each in numbers if (found := signal.getsignal(each)) is not None}
    arrived: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in arrived:
            signal.raise_signal(number)


class _Stopped(BaseException):
    pass


@contextmanager
def unwinding_when_stopped() -> Iterator[None]:
    """SIGTERM and SIGHUP would end a job on the spot, and leave its partial files behind."""
    owner = os.getpid()

    def end(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def stop(number: int, _: object) -> None:
        if os.getpid() != owner:  # A forked helper has nothing to clean up.
            end(number)
        raise _Stopped(number)

    named = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))
    numbers = [each for each in named if signal.getsignal(each) is signal.SIG_DFL]  # Not nohup's.
    try:
        for number in numbers:
            signal.signal(number, stop)
        yield
    except _Stopped as stopped:
        end(stopped.args[0])
        raise
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

"""The memory that one worker's threads may spend on pixels."""

import ctypes
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition
from typing import Any

from demur.schema.errors import ImageTooLargeError

_M_ARENA_MAX = -8
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
_is_glibc = hasattr(_libc, "malloc_trim")


class PixelMemory:
    """Images take their turns, but an eighth is kept for light ones, which pass the heavy ones.

    An image that cannot fit is refused.
    """

    def __init__(self, limit: int) -> None:
        self._total, self._kept = limit, limit // 8
        self.most = limit - self._kept
        """What one image may take."""
        self._changed = Condition()
        # Each is indexed by `is_heavy`.
        self._used = [0, 0]
        self._waiting: tuple[deque[object], ...] = deque(), deque()

    def is_heavy(self, amount: int) -> bool:
        """Raises if `amount` could never be held."""
        if amount > self.most:
            raise ImageTooLargeError(
                f"The image may need {amount:,} bytes of memory, and this server's "
                f"--max-decode-bytes allows it {self.most:,}. Scale it down, or send it as a JPEG."
            )
        return amount > self._kept

    @contextmanager
    def held(self, amount: int) -> Iterator[None]:
        """Wait for room. The thread that spends it holds it, since work can outlive its request."""
        is_heavy = self.is_heavy(amount)
        waiting = self._waiting[is_heavy]
        with self._changed:
            waiting.append(turn := object())
            while waiting[0] is not turn or amount > self._room(is_heavy):
                self._changed.wait()
            waiting.popleft()
            self._used[is_heavy] += amount
            self._changed.notify_all()
        try:
            yield
        finally:
            if is_heavy:
                return_freed_memory()
            with self._changed:
                self._used[is_heavy] -= amount
                self._changed.notify_all()

    def _room(self, is_heavy: bool) -> int:
        light, heavy = self._used
        if is_heavy:
            return self._total - heavy - max(light, self._kept)
        return (self._kept if self._waiting[True] else self._total - heavy) - light


def share_freed_memory() -> None:
    """glibc gives each thread a heap, and what one thread has freed is of no use to the others."""
    if _is_glibc:
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """glibc keeps what has been freed, hundreds of megabytes, until it is asked."""
    if _is_glibc:
        _libc.malloc_trim(ctypes.c_size_t(0))

"""Decodes images on the event loop or in a pool, so that none waits behind a much larger one."""

import asyncio
import hashlib
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Protocol, TypeVar
from weakref import WeakKeyDictionary

from demur.images.formats import format_of
from demur.schema.arrays import Pixels
from demur.schema.manifest import Preprocessing
from demur.server.core.options import Options
from demur.server.errors import DeadlineError

Result = TypeVar("Result")

# Up to here, handing an image to a thread would be a large part of what it costs to decode.
_INLINE_PIXELS = 400 * 400
_INLINE_BYTES = 512 * 1024
_INLINE_FORMATS = frozenset(("JPEG", "PNG", "NPY", "BMP"))
# The most pixels for each pool of threads but the last.
_POOL_PIXELS = (2560 * 1600, 4096 * 4096)


class HasDeadline(Protocol):
    deadline: float


class Decoder:
    """Small images decode on the event loop, and the rest in a pool for their size.

    A request has only a few images in the pools at once, so others take turns with a batch.
    """

    def __init__(self, *, threads: int, max_pixels: int) -> None:
        self._threads, self._max_pixels = threads, max_pixels
        self._pools = [ThreadPoolExecutor(threads, "decode") for _ in range(len(_POOL_PIXELS) + 1)]
        self._turns: WeakKeyDictionary[object, asyncio.Semaphore] = WeakKeyDictionary()

    async def read(
        self, data: bytes, preprocessing: Preprocessing, options: Options, request: HasDeadline
    ) -> Pixels:
        deadline, pool = request.deadline, 0
        if perf_counter() > deadline:
            raise DeadlineError
        if len(data) <= _INLINE_BYTES and format_of(data) in _INLINE_FORMATS:
            image = options.open(data, self._max_pixels)
            if image.pixel_count <= _INLINE_PIXELS:
                return image.read(preprocessing)
            pool = bisect_left(_POOL_PIXELS, image.pixel_count)

        def attempt() -> Pixels | int:
            """Decode, or name the pool that should. An opened image holds memory, so none waits."""
            opened = options.open(data, self._max_pixels)
            if (right := bisect_left(_POOL_PIXELS, opened.pixel_count)) != pool:
                return right
            return opened.read(preprocessing)

        async with self._turns.setdefault(request, asyncio.Semaphore(self._threads + 1)):
            while isinstance(result := await call_on(self._pools[pool], attempt, deadline), int):
                pool = result
        return result

    async def sha256(self, data: bytes, *, deadline: float) -> str:
        if len(data) <= _INLINE_BYTES:
            return hashlib.sha256(data).hexdigest()
        return (await call_on(self._pools[0], partial(hashlib.sha256, data), deadline)).hexdigest()


async def call_on(pool: Executor, work: Callable[[], Result], deadline: float) -> Result:
    """Run `work` in `pool`, unless `deadline` passes before its turn."""
    # A cancelled call stays in the pool's queue until its turn, and must not keep the upload alive.
    held = [work]

    def call() -> Result:
        if perf_counter() > deadline:
            raise DeadlineError
        return held.pop()()

    try:
        return await asyncio.wrap_future(pool.submit(call))
    finally:
        held.clear()

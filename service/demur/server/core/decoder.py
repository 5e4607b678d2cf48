"""Decodes images on the event loop or in a pool, so that none waits behind a much larger one."""

import asyncio
import hashlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

from demur.images import OpenedImage
from demur.images.formats import format_of
from demur.schema.arrays import Pixels
from demur.schema.manifest import Preprocessing
from demur.server.core.memory import PixelMemory
from demur.server.core.options import Options
from demur.server.errors import DeadlineError

Result = TypeVar("Result")

# Up to here, handing an image to a thread would be a large part of what it costs to decode.
_INLINE_PIXELS = 400 * 400
_INLINE_BYTES = 512 * 1024
_INLINE_FORMATS = frozenset(("JPEG", "PNG", "NPY", "BMP"))
# The most pixels for each pool of threads but the last.
_POOL_PIXELS = (2560 * 1600, 4096 * 4096)


class _Pool(NamedTuple):
    size: int
    is_heavy: bool
    """Heavy images may wait long for memory, so they have threads of their own."""


_FIRST_POOL = _Pool(0, False)


class HasDeadline(Protocol):
    deadline: float


class Decoder:
    """Small images decode on the event loop, and the rest in a pool for their size.

    A request has only a few images in the pools at once, so others take turns with a batch.
    """

    def __init__(self, *, threads: int, max_pixels: int, memory: PixelMemory) -> None:
        self._threads, self._max_pixels, self.memory = threads, max_pixels, memory
        self._pools: dict[_Pool, Executor] = defaultdict(
            partial(ThreadPoolExecutor, threads, "decode")
        )
        self._turns: WeakKeyDictionary[object, asyncio.Semaphore] = WeakKeyDictionary()

    async def read(
        self, data: bytes, preprocessing: Preprocessing, options: Options, request: HasDeadline
    ) -> Pixels:
        if perf_counter() > request.deadline:
            raise DeadlineError
        pool = _FIRST_POOL
        if len(data) <= _INLINE_BYTES and format_of(data) in _INLINE_FORMATS:
            image = options.open(data, self._max_pixels)
            if image.pixel_count <= _INLINE_PIXELS:
                return image.read(preprocessing)
            pool = self._pool_for(image, image.peak_bytes(preprocessing))
            del image
        return await self._read_in(pool, data, preprocessing, options, request)

    async def _read_in(
        self,
        pool: _Pool,
        data: bytes,
        preprocessing: Preprocessing,
        options: Options,
        request: HasDeadline,
    ) -> Pixels:
        deadline = request.deadline

        def attempt() -> Pixels | _Pool:
            """Decode, or name the pool that should."""
            opened = options.open(data, self._max_pixels)
            needs = opened.peak_bytes(preprocessing)
            if (right := self._pool_for(opened, needs)) != pool:
                return right
            kept = None if pool.is_heavy else opened  # A WebP would wait with its canvases.
            del opened
            with self.memory.held(needs):
                if perf_counter() > deadline:
                    raise DeadlineError
                return (kept or options.open(data, self._max_pixels)).read(preprocessing)

        try:
            async with self._turns.setdefault(request, asyncio.Semaphore(self._threads + 1)):
                while isinstance(got := await call_on(self._pools[pool], attempt, deadline), _Pool):
                    pool = got
        finally:
            deadline = 0  # If the client has left, a thread that waits for memory gives up.
        return got

    def _pool_for(self, image: OpenedImage, needs: int) -> _Pool:
        return _Pool(bisect_left(_POOL_PIXELS, image.pixel_count), self.memory.is_heavy(needs))

    async def sha256(self, data: bytes, *, deadline: float) -> str:
        if len(data) <= _INLINE_BYTES:
            return hashlib.sha256(data).hexdigest()
        pool = self._pools[_FIRST_POOL]
        return (await call_on(pool, partial(hashlib.sha256, data), deadline)).hexdigest()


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

"""Decodes images on the event loop or in a pool, so that none waits behind a much larger one."""

import asyncio
import hashlib
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import TypeVar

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
_MEDIUM_PIXELS = 2560 * 1600


class Decoder:
    """Small images decode on the event loop; medium and large ones each have a pool.

    The pool for large images also bounds the memory that full-size pixels take.
    """

    def __init__(self, *, threads: int, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._medium = ThreadPoolExecutor(threads, "decode")
        self._large = ThreadPoolExecutor(threads, "decode-large")

    async def read(
        self, data: bytes, preprocessing: Preprocessing, options: Options, *, deadline: float
    ) -> Pixels:
        if perf_counter() > deadline:
            raise DeadlineError
        parse = partial(options.open, data, self._max_pixels)
        is_light = len(data) <= _INLINE_BYTES and format_of(data) in _INLINE_FORMATS
        image = parse() if is_light else await call_on(self._medium, parse, deadline)
        if is_light and image.pixel_count <= _INLINE_PIXELS:
            return image.read(preprocessing)
        pool = self._medium if image.pixel_count <= _MEDIUM_PIXELS else self._large
        return await call_on(pool, partial(image.read, preprocessing), deadline)

    async def sha256(self, data: bytes, *, deadline: float) -> str:
        if len(data) <= _INLINE_BYTES:
            return hashlib.sha256(data).hexdigest()
        return (await call_on(self._medium, partial(hashlib.sha256, data), deadline)).hexdigest()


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

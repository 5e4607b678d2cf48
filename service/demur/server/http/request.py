"""Reads one request's headers and body within the limits, and notices if its client leaves."""

import asyncio
import io
import math
import random
from collections.abc import Callable
from time import perf_counter
from types import TracebackType
from typing import Self

from starlette.types import Receive, Scope

from demur.schema.errors import DemurError, UsageError
from demur.server.core.limits import Limits
from demur.server.errors import (
    BodyTooLargeError,
    ClientGoneError,
    ReadTimeoutError,
    ShuttingDownError,
)
from demur.server.http.inflating import inflater_for

MAX_ID_BYTES = 200
# Watching a client takes a task of its own, which is wasted on a request that is over sooner.
_SECONDS_UNWATCHED = 0.05


class IncomingRequest:
    """Work inside `with request:` ends with a DemurError if the client stalls or hangs up."""

    def __init__(self, limits: Limits, scope: Scope, receive: Receive) -> None:
        self.began = perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.id = _request_id(self.headers.get(b"x-request-id"))
        allowed = self.headers.get(b"x-deadline-ms")
        self.deadline = math.inf if allowed is None else self.began + _seconds(allowed)
        self.read_seconds = 0.0
        self._limits = limits
        self._receive = receive
        self._held = 0
        self._is_read = False
        self._is_slow = False
        self._watcher: asyncio.Task[None] | None = None
        self._fault: DemurError | None = None

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._timer = task.get_loop().call_later(_SECONDS_UNWATCHED, self._start_watching)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._timer.cancel()
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
        self._limits.bytes_in_flight.release(self._held)
        if kind is asyncio.CancelledError and (self._fault or self._limits.draining):
            self._task.uncancel()
            raise self._fault or ShuttingDownError("The server stopped. Send the request again.")

    async def body(self) -> bytes:
        # `getvalue` does not copy. Joining a raw frame's pieces takes longer than decoding it.
        buffer = io.BytesIO()
        await self.stream(buffer.write)
        return buffer.getvalue()

    async def stream(self, write: Callable[[bytes], object]) -> None:
        """Pass the body to `write` as it arrives. It counts as held until the request ends."""
        limits = self._limits
        declared = int(self.headers.get(b"content-length", 0))
        if declared > limits.max_body_bytes:
            raise self._too_large()
        coding = self.headers.get(b"content-encoding")
        inflater = inflater_for(coding) if coding else None
        limits.queue.check(1)
        # Checked but not taken, or a few clients that send nothing could hold all the room.
        limits.bytes_in_flight.check(declared)
        while not self._is_read:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientGoneError("The client hung up.")
            chunk, is_last = message.get("body", b""), not message.get("more_body")
            if inflater:
                for piece in inflater.pieces(chunk, is_last=is_last):
                    write(self._hold(piece))
                    await asyncio.sleep(0)  # A small chunk can inflate for a long time.
            else:
                write(self._hold(chunk))
            self._is_read = is_last
        self.read_seconds = perf_counter() - self.began
        if self._is_slow:
            self._timer.cancel()
            self._start_watching()

    def _hold(self, piece: bytes) -> bytes:
        if self._held + len(piece) > self._limits.max_body_bytes:
            raise self._too_large()
        self._limits.bytes_in_flight.take(len(piece))
        self._held += len(piece)
        return piece

    def _start_watching(self) -> None:
        self._is_slow = True
        loop = self._task.get_loop()
        if self._is_read:
            self._watcher = loop.create_task(self._await_hang_up())
            return
        timeout = self._limits.read_timeout
        fault = ReadTimeoutError(
            f"The body took over {timeout:g} s to arrive. Send it faster, or send a smaller file."
        )
        self._timer = loop.call_later(self.began + timeout - perf_counter(), self._abort, fault)

    async def _await_hang_up(self) -> None:
        if (await self._receive())["type"] == "http.disconnect":
            self._abort(ClientGoneError("The client hung up."))

    def _abort(self, fault: DemurError) -> None:
        self._fault = fault
        self._task.cancel()

    def _too_large(self) -> BodyTooLargeError:
        return BodyTooLargeError(
            f"The body is over the limit of {self._limits.max_body_bytes:,} bytes. "
            "Send a smaller file, or fewer at a time."
        )


def _request_id(header: bytes | None) -> str:
    if not header:
        return f"{random.getrandbits(128):032x}"
    if len(header) > MAX_ID_BYTES:
        raise UsageError(f"X-Request-ID is over {MAX_ID_BYTES} bytes long. Shorten it.")
    return header.decode(errors="replace")


def _seconds(milliseconds: bytes) -> float:
    try:
        if 0 <= (value := float(milliseconds)) < math.inf:
            return value / 1000
    except ValueError:
        pass
    raise UsageError("X-Deadline-Ms must be the milliseconds that the request may take, as in 50.")

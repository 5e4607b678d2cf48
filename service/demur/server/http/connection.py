"""uvicorn's HTTP connection, with the limits and the careful closing that it lacks."""

import asyncio
import socket
from itertools import chain
from time import monotonic
from typing import Any

import httptools
from pydantic_core import to_json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from demur.server.errors import MalformedRequestError
from demur.server.http.replies import PROBLEM_TYPE

_MAX_HEAD_BYTES = 64 * 1024
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_REPLY_START = b"HTTP/1.1 "
_SECONDS_BETWEEN_PEER_CHECKS = 0.02


class Connection(HttpToolsProtocol):
    quiet_since = 0.0
    """When the client last sent anything, or was last answered."""
    _head_bytes = 0
    _is_idle = False
    """Nothing has come since the last reply."""
    _is_lingering = False
    _stalled: tuple[object, float] | None = None

    @property
    def is_answering(self) -> bool:
        """Whether the server has work or a reply in hand, as opposed to waiting for the client."""
        cycle = self.cycle
        is_working = cycle and not (cycle.response_complete or cycle.more_body)
        return bool(is_working or self.pipeline or self.transport.get_write_buffer_size())

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.quiet_since = monotonic()
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.cycle:
            self.cycle.transport = self.transport  # Ends a reference cycle.

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        self.quiet_since, self._is_idle = monotonic(), False
        self._head_bytes += len(data)  # Taken back by the end of a head, or by a piece of a body.
        is_valid = True
        try:
            while data:
                try:
                    self.parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as upgrade:
                    data = self._decline_upgrade() + data[upgrade.args[0] :]
        except httptools.HttpParserError as error:
            is_valid = isinstance(error.__context__, _HeadTooLongError)
        if not is_valid:
            self._refuse("The request is not valid HTTP/1.1. Check the URL's scheme and port.")
        elif self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(f"The headers are over {_MAX_HEAD_BYTES:,} bytes long. Shorten them.")

    def on_headers_complete(self) -> None:
        headers = self.headers
        self._head_bytes = len(self.url) + 4 * len(headers) + sum(map(len, chain(*headers)))
        if self._head_bytes > _MAX_HEAD_BYTES:
            raise _HeadTooLongError
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        """As uvicorn's, but `close_if_stalled` times the idle wait: a timer each is costly."""
        self.server_state.total_requests += 1
        self.quiet_since, self._is_idle = monotonic(), not self.pipeline
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has only finished sending still gets its reply. TLS has no such state."""
        cycle = self.cycle
        if not cycle or cycle.response_complete or cycle.more_body or self.scheme == "https":
            return False
        cycle.keep_alive = False
        self.loop.call_later(_SECONDS_BETWEEN_PEER_CHECKS, self._check_peer)
        return True

    def close_if_stalled(self, *, now: float, timeout: float) -> None:
        """Time the waits that no request covers: for another request, for headers, for the rest
        of a refused body, and for a client to take more of its reply."""
        if self._is_idle and now - self.quiet_since > self.timeout_keep_alive:
            self.transport.close()
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        is_covered = (cycle and not cycle.response_complete) or self._is_idle
        progress = cycle, unsent, cycle and cycle.expected_content_length
        if is_covered and not (unsent or self.flow.write_paused or self._is_lingering):
            self._stalled = None
        elif self._stalled is None or self._stalled[0] != progress:
            self._stalled = progress, now
        elif now - self._stalled[1] > timeout:
            self.transport.abort()

    def close_after_reply(self) -> None:
        if self.cycle.more_body or self._is_lingering:
            self._linger()
        else:
            self.transport.close()

    def _linger(self) -> None:
        """Discard what the client still sends. Closing on it would reset, and lose the reply."""
        self._is_lingering = True
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()

    def _check_peer(self) -> None:
        """Tell a client that has left from one that listens: a write to the first brings a reset.

        What is written is the start that every reply has.
        """
        if self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
            return
        writer: object = self.cycle.transport
        if isinstance(writer, _ReplyWriter) and not self.cycle.response_started:
            writer.send_start()
        self.loop.call_later(_SECONDS_BETWEEN_PEER_CHECKS, self._check_peer)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        cycle.transport = _ReplyWriter(self, cycle.scope["method"] == "POST")  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        return True  # Makes uvicorn leave a request that asks for one to `_decline_upgrade`.

    def _decline_upgrade(self) -> bytes:
        """Java's client and `curl --http2` ask for HTTP/2, and the parser then skips the body.

        Return the head for a new parser, without that offer.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(lines) == len(self.headers):  # CONNECT, which would come round again for ever.
            raise httptools.HttpParserError
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))
        self.parser = httptools.HttpRequestParser(self)
        return head

    def _refuse(self, detail: str) -> None:
        if (cycle := self.cycle) and not cycle.response_complete:
            if not cycle.more_body:
                # Stray bytes after a whole request, which still gets its own reply.
                cycle.keep_alive, self._is_lingering = False, True
                return
            cycle.disconnected = True
            cycle.message_event.set()
            if self.pipeline:
                self.transport.close()
                return
        body = to_json(MalformedRequestError(detail).problem())
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: %b\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%b" % (PROBLEM_TYPE.encode(), len(body), body)
        )
        self._linger()


class _HeadTooLongError(Exception):
    """Stops the parser."""


class _ReplyWriter:
    """The transport, as one reply sees it.

    With `joins`, the head goes out with the body: one system call, and one wake-up for the client.
    """

    __slots__ = ("_connection", "_held", "_joins", "_sent_early")

    def __init__(self, connection: Connection, joins: bool) -> None:
        self._connection = connection
        self._joins = joins
        self._held: bytes | None = None
        self._sent_early = 0

    def send_start(self) -> None:
        if not self._sent_early:
            self._connection.transport.write(_REPLY_START)
            self._sent_early = len(_REPLY_START)

    def write(self, data: bytes) -> None:
        if self._held is not None:
            data, self._held = self._held + data, b""
        elif data != _CONTINUE:
            data, self._held = data[self._sent_early :], b""
            if self._joins:
                self._held = data
                return
        self._connection.transport.write(data)

    def close(self) -> None:
        self._connection.close_after_reply()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection.transport, name)

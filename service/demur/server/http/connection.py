"""uvicorn's HTTP connection, with the limits that it lacks before a request reaches the app."""

import asyncio
from typing import Any

import httptools
from pydantic_core import to_json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from demur.server.errors import MalformedRequestError
from demur.server.http.replies import PROBLEM_TYPE

_MAX_HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    _stalled: tuple[object, float] | None = None

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        head = self.scope
        try:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self._decline_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._refuse("The request is not valid HTTP/1.1. Check the URL's scheme and port.")
            return
        if self.scope is not head or (self.cycle and self.cycle.scope is head):
            self._head_bytes = 0
            return
        self._head_bytes += len(data)
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(f"The headers are over {_MAX_HEAD_BYTES:,} bytes long. Shorten them.")

    def close_if_stalled(self, *, now: float, timeout: float) -> None:
        """Time the waits that no request covers: for headers, for the rest of a refused body,
        and for a client to take its reply."""
        is_busy = self.cycle and not self.cycle.response_complete
        if (is_busy or self.timeout_keep_alive_task) and not self.flow.write_paused:
            self._stalled = None
        elif self._stalled is None or self._stalled[0] is not self.cycle:
            self._stalled = self.cycle, now
        elif now - self._stalled[1] > timeout:
            self.transport.abort()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] == "POST" and not cycle.waiting_for_100_continue:
            cycle.transport = _JoinedWrites(self.transport)  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        return True  # Makes uvicorn leave a request that asks for one to `_decline_upgrade`.

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` ask for HTTP/2, and the parser then skips the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        head = b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))
        self.parser = httptools.HttpRequestParser(self)
        self.parser.feed_data(head + rest)

    def _refuse(self, detail: str) -> None:
        body = to_json(MalformedRequestError(detail).problem())
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: %b\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%b" % (PROBLEM_TYPE.encode(), len(body), body)
        )
        self.transport.close()


class _JoinedWrites:
    """Sends a response's head with its body: one system call, and one wake-up for the client."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

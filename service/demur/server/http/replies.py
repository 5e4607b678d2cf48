"""Responses, built from bytes."""

import msgspec
from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from demur.schema.errors import Problem
from demur.server.core.limits import Capacity
from demur.server.http.request import MAX_ID_BYTES

PROBLEM_TYPE = "application/problem+json"
PIECE_BYTES = 256 * 1024
_HEADERS_BY_STATUS = {
    401: [(b"www-authenticate", b"Bearer")],
    408: [(b"connection", b"close")],
    503: [(b"retry-after", b"1")],
}
# msgspec writes an Answer in half of pydantic's time, and leaves it the types that it lacks.
_to_json = msgspec.json.Encoder(enc_hook=lambda value: msgspec.Raw(to_json(value))).encode


class Reply(Response):
    """A Response without the cost of encoding and inspecting its headers."""

    background = None

    def __init__(self, status: int, body: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        self.status_code = status
        self.body = body
        self.raw_headers = headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A long body goes in pieces, so that the connection sees a slow reader's progress."""
        body, status, at = self.body, self.status_code, 0
        await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})
        while len(body) - at > PIECE_BYTES:
            piece = body[at : (at := at + PIECE_BYTES)]
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": body[at:]})


class CountedReply(Reply):
    """A long reply, which takes room in `capacity` until its client has read it."""

    def __init__(self, reply: Reply, capacity: Capacity) -> None:
        capacity.check(len(reply.body))
        vars(self).update(vars(reply))
        self._capacity = capacity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._capacity.take(len(self.body))
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._capacity.release(len(self.body))


def answer_reply(document: object, *, id: str, timing: bytes) -> Reply:
    headers = [
        (b"content-type", b"application/json"),
        (b"x-request-id", id.encode()),
        (b"server-timing", timing),
    ]
    return Reply(200, _to_json(document), headers)


def problem_reply(problem: Problem, scope: Scope) -> Reply:
    kind, document = PROBLEM_TYPE, problem.model_dump()
    if scope["path"].split("/")[1:2] == ["v2"]:  # The Open Inference Protocol's clients read this.
        kind, document["error"] = "application/json", problem.detail
    headers = [(b"content-type", kind.encode())]
    headers += _HEADERS_BY_STATUS.get(problem.status, ())
    if problem.status == 401 and b"x-api-key" not in dict(scope["headers"]):
        # This makes a browser ask for the key. The console has a form of its own.
        headers.append((b"www-authenticate", b'Basic realm="demur"'))
    headers += (
        h for h in scope["headers"] if h[0] == b"x-request-id" and len(h[1]) <= MAX_ID_BYTES
    )
    return Reply(problem.status, to_json(document), headers)

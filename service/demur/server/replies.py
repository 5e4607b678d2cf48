"""Responses, built from bytes."""

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Scope

from demur.schema.errors import Problem
from demur.server.exchange import MAX_ID_BYTES

PROBLEM_TYPE = "application/problem+json"
_HEADERS_BY_STATUS = {
    # Basic makes a browser ask for the key.
    401: [(b"www-authenticate", b"Bearer"), (b"www-authenticate", b'Basic realm="demur"')],
    408: [(b"connection", b"close")],
    503: [(b"retry-after", b"1")],
}


class Reply(Response):
    """A Response without the cost of encoding and inspecting its headers."""

    background = None

    def __init__(self, status: int, body: bytes, headers: list[tuple[bytes, bytes]]) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        self.status_code = status
        self.body = body
        self.raw_headers = headers


def answer_reply(document: object, *, id: str, timing: bytes) -> Reply:
    headers = [
        (b"content-type", b"application/json"),
        (b"x-request-id", id.encode()),
        (b"server-timing", timing),
    ]
    return Reply(200, to_json(document), headers)


def problem_reply(problem: Problem, scope: Scope) -> Reply:
    headers = [(b"content-type", PROBLEM_TYPE.encode())]
    headers += _HEADERS_BY_STATUS.get(problem.status, ())
    headers += (
        h for h in scope["headers"] if h[0] == b"x-request-id" and len(h[1]) <= MAX_ID_BYTES
    )
    return Reply(problem.status, to_json(problem), headers)

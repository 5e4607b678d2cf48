"""HTTP by hand, for what a well-behaved client cannot do."""

import asyncio
import http.client
import json

PREDICT = "/v1/models/tiny/predict"


def head(length, *, path=PREDICT, headers=""):
    """`length=None` announces a chunked body."""
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return f"POST {path} HTTP/1.1\r\nHost: test\r\n{framing}\r\n{headers}\r\n".encode()


def post(body, **options):
    return head(len(body), **options) + body


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def reply(connection):
    """Read one response from a socket: its status and its JSON."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


async def send_once(port, body):
    """POST on a connection of its own, and return the status."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(post(body, headers="Connection: close\r\n"))
        top, _, document = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    json.loads(document)
    status = int(top.split()[1])
    assert status != 503 or b"retry-after: 1" in top
    return status

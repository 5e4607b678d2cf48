"""A large upload is held once. A second copy costs a raw frame more time than decoding it."""

import asyncio
import tracemalloc

import pytest

from demur.server.core.limits import Limits
from demur.server.http.forms import read_image
from demur.server.http.request import IncomingRequest
from demur.server.metrics.store import MetricStore
from demur.server.settings import Settings

PIECE = bytes(range(256)) * 256
COUNT = 100
FORM = (
    b"multipart/form-data; boundary=edge",
    b'--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\n',
    b"\r\n--edge--\r\n",
)


@pytest.mark.parametrize(("kind", "head", "tail"), [(b"image/jpeg", b"", b""), FORM])
def test_a_body_in_pieces_is_read_whole_and_held_once(kind, head, tail):
    def messages():
        yield {"type": "http.request", "body": head, "more_body": True}
        for _ in range(COUNT):
            yield {"type": "http.request", "body": bytes(bytearray(PIECE)), "more_body": True}
        yield {"type": "http.request", "body": tail}

    async def read(pending):
        async def receive():
            return next(pending)

        limits = Limits(Settings(), MetricStore())
        with IncomingRequest(limits, {"headers": [(b"content-type", kind)]}, receive) as request:
            tracemalloc.start()
            body = await read_image(request)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return body == PIECE * COUNT, peak / len(body)

    is_whole, copies = asyncio.run(read(messages()))
    assert is_whole
    assert copies < 1.5

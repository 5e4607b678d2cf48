"""A bare load generator. `demur loadtest` reads every answer, and cannot keep up with a GPU."""

import asyncio
import re
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from time import perf_counter, process_time
from urllib.parse import urlsplit

_PATIENCE = 60
_SATURATED = 0.8


def http_rate(
    url: str, model: str, files: Sequence[Path], *, connections: int, seconds: float
) -> str:
    """Answers a second, with one image in each request."""
    head = (
        f"POST /v1/models/{model}/predict HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\n"
        "Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    ).encode()
    requests = [head % len(body) + body for body in map(Path.read_bytes, files)]

    async def load() -> int:
        until = perf_counter() + seconds
        async with asyncio.timeout(seconds + _PATIENCE):
            senders = (_send(url, requests, until) for _ in range(connections))
            return sum(await asyncio.gather(*senders))

    asyncio.run(load())  # Each worker plans each size of batch once.
    began, worked = perf_counter(), process_time()
    count = asyncio.run(load())
    took = perf_counter() - began
    limit = " (the load generator's limit)" * (process_time() - worked > _SATURATED * took)
    return f"{count / took:,.0f}{limit}"


async def _send(url: str, requests: Sequence[bytes], until: float) -> int:
    address, turns, count = urlsplit(url), cycle(requests), 0
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        while not count or perf_counter() < until:
            writer.write(next(turns))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"A request failed: {body.decode()}")
            count += 1
    finally:
        writer.close()
    return count

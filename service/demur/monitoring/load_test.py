"""A load test. It never retries, so that every refusal shows."""

import asyncio
import math
import selectors
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from time import perf_counter

import httpx
import numpy as np
from pydantic import BaseModel, Field
from pydantic_core import from_json

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_SATURATED = 0.8
_STARVED = 0.05


class LoadResult(BaseModel):
    concurrency: int
    rate: float | None
    seconds: float
    requests: int
    answers_per_second: float
    latency_ms: dict[str, float] = Field(description="Of the answered requests.")
    actions: dict[str, int]
    failures: dict[str, int] = Field(description="By problem code, HTTP status or network error.")
    generator_busy: float = Field(description="Share of the time that it was not waiting.")
    generator_is_bottleneck: bool
    lacks_connections: bool = Field(description="Many requests waited for a free connection.")


class _TimedSelector(selectors.DefaultSelector):
    """Measures how long the load generator is idle. CPU time would miss one that lacks a CPU."""

    waited = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        began = perf_counter()
        ready = super().select(timeout)
        if timeout != 0:
            self.waited += perf_counter() - began
        return ready


@dataclass(kw_only=True)
class Load:
    """Sends `posts` in turn, for `requests` or `duration` seconds, whichever comes first."""

    posts: Sequence[httpx.Request]
    concurrency: int
    rate: float | None
    """Requests a second. Without it, each connection sends again as soon as it is answered."""
    requests: int | None
    duration: float
    timeout: float
    _latencies: list[float] = field(default_factory=list)
    _actions: Counter[str] = field(default_factory=Counter)
    _failures: Counter[str] = field(default_factory=Counter)
    _overdue: int = 0

    def run(self) -> LoadResult:
        selector = _TimedSelector()
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
            seconds = runner.run(self._drive())
        times = 1e3 * np.array(self._latencies)
        requests = len(times) + self._failures.total()
        busy = max(0, 1 - selector.waited / seconds)
        return LoadResult(
            concurrency=self.concurrency,
            rate=self.rate,
            seconds=seconds,
            requests=requests,
            answers_per_second=len(times) / seconds,
            latency_ms={k: np.percentile(times, p) for k, p in _PERCENTILES.items() if len(times)},
            actions=self._actions,
            failures=self._failures,
            generator_busy=busy,
            generator_is_bottleneck=busy > _SATURATED,
            lacks_connections=self._overdue > _STARVED * requests,
        )

    async def _drive(self) -> float:
        # One pool for each connection: httpx's work for a request grows with its pool's size.
        tls = httpx.create_ssl_context()
        lines = [httpx.AsyncHTTPTransport(verify=tls) for _ in range(self.concurrency)]
        await lines[0].aclose()  # Its first use imports anyio's backend, which is slow.
        began = perf_counter()
        schedule = self._schedule(began)
        await asyncio.gather(*(self._work(line, schedule) for line in lines))
        return perf_counter() - began

    def _schedule(self, began: float) -> Iterator[tuple[httpx.Request, float]]:
        for number in count():
            offset = number / self.rate if self.rate else perf_counter() - began
            if number >= (self.requests or math.inf) or (number and offset >= self.duration):
                return
            if self.rate and number >= self.concurrency and began + offset < perf_counter():
                self._overdue += 1
            yield self.posts[number % len(self.posts)], began + offset

    async def _work(
        self, line: httpx.AsyncHTTPTransport, schedule: Iterator[tuple[httpx.Request, float]]
    ) -> None:
        async with line:
            for request, planned in schedule:
                if (early := planned - perf_counter()) > 0:
                    await asyncio.sleep(early)
                try:
                    reply = await _send(line, request, self.timeout + min(0, early))
                except TimeoutError:
                    self._failures["timeout"] += 1
                except httpx.RequestError as error:
                    self._failures[type(error).__name__] += 1
                else:
                    # From the planned time, or a stall would hide the requests that it held up.
                    self._note(reply, perf_counter() - planned)

    def _note(self, reply: httpx.Response, seconds: float) -> None:
        try:
            document = from_json(reply.content)
            if reply.is_success:
                self._actions[document["decision"]["action"]] += 1
                self._latencies.append(seconds)
            else:
                self._failures[str(document["code"])] += 1
        except (ValueError, LookupError, TypeError):
            self._failures[f"http_{reply.status_code}"] += 1


async def _send(
    line: httpx.AsyncHTTPTransport, request: httpx.Request, seconds: float
) -> httpx.Response:
    if seconds <= 0:
        raise TimeoutError
    async with asyncio.timeout(seconds):
        reply = await line.handle_async_request(request)
        await reply.aread()
    return reply

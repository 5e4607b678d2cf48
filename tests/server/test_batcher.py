import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.server.core.batcher import Batcher
from demur.server.errors import DeadlineError


class Doubler:
    """Negative numbers fail alone; None fails its whole batch."""

    def __init__(self, *, max_size=4, executor=None):
        self.batches, self.recorded = [], []
        self.batcher = Batcher(self.run, self.record, max_size=max_size, executor=executor)

    def run(self, items):
        self.batches.append(items)
        return [ValueError(item) if item < 0 else 2 * item for item in items]

    def record(self, done, began, ended):
        self.recorded += done

    def submit(self, item, deadline=math.inf):
        return self.batcher.submit(item, deadline=deadline)


def test_a_lone_item_waits_for_no_timer():
    async def turns_taken():
        future, turns = Doubler().submit(1), 0
        while not future.done():
            turns += 1
            await asyncio.sleep(0)
        return turns

    assert asyncio.run(turns_taken()) <= 5


def test_items_that_keep_arriving_share_a_batch():
    doubler = Doubler(max_size=8)

    async def trickle():
        futures = []
        for item in range(6):
            futures.append(doubler.submit(item))
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # As a request does before it is decoded.
        await asyncio.gather(*futures)

    asyncio.run(trickle())
    assert doubler.batches == [[0, 1, 2, 3, 4, 5]]


@given(
    fates=st.lists(st.sampled_from(["answered", "failed", "cancelled", "stale"])),
    max_size=st.integers(1, 5),
    threaded=st.booleans(),
)
def test_each_item_meets_its_own_fate(fates, max_size, threaded):
    async def submit_all(doubler):
        futures = []
        for item, fate in enumerate(fates, start=1):
            deadline = 0 if fate == "stale" else math.inf
            futures.append(doubler.submit(-item if fate == "failed" else item, deadline))
            if fate == "cancelled":
                futures[-1].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    with ThreadPoolExecutor(1) as pool:
        doubler = Doubler(max_size=max_size, executor=pool if threaded else None)
        results = asyncio.run(submit_all(doubler))
    kinds = {
        "answered": int,
        "failed": ValueError,
        "cancelled": asyncio.CancelledError,
        "stale": DeadlineError,
    }
    assert [type(result) for result in results] == [kinds[fate] for fate in fates]
    answered = [(item, result) for item, result in enumerate(results, 1) if type(result) is int]
    assert doubler.recorded == answered == [(item, 2 * item) for item, _ in answered]
    assert sum(map(len, doubler.batches)) == fates.count("answered") + fates.count("failed")
    assert all(len(batch) <= max_size for batch in doubler.batches)


def test_a_batch_that_raises_does_not_stop_the_next():
    async def run():
        doubler = Doubler()
        with pytest.raises(TypeError):
            await doubler.submit(None)
        return await doubler.submit(2)

    assert asyncio.run(run()) == 4

import asyncio
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support import tiny, wire
from support.server import serve, wait_until

RED = tiny.encode(tiny.RED)
OVERLOAD_SECONDS = float(os.environ.get("DEMUR_TEST_OVERLOAD_SECONDS", 60))


@pytest.mark.parametrize("pixels", [tiny.POISON, tiny.flat(0)], ids=["nan", "raises"])
def test_a_failing_graph_fails_only_that_image(strict, pixels):
    bad = tiny.encode(pixels)
    response = strict.predict(bad)
    assert (response.status_code, response.json()["code"]) == (500, "inference_failed")
    first, second, third = strict.predict_batch([RED, bad, RED]).json()["results"]
    assert first["label"] == third["label"] == "red"
    assert second["error"]["code"] == "inference_failed"


def test_a_truncated_upload_fails_none_of_its_neighbours(server):
    async def send_all():
        images = [RED[:60] if index % 5 == 0 else RED for index in range(100)]
        return await asyncio.gather(*(wire.send_once(server.port, image) for image in images))

    assert asyncio.run(send_all()) == [422, 200, 200, 200, 200] * 20


def test_the_work_of_clients_that_hang_up_is_dropped(strict):
    answered = strict.metric("demur_decisions_total")
    gone = strict.metric("demur_errors_total", code="client_gone")
    with ExitStack() as stack:
        for _ in range(39):
            stack.enter_context(strict.connect()).sendall(wire.post(RED))
        wait_until(lambda: strict.metric("demur_queue_images") > 0)
    wait_until(lambda: strict.metric("demur_queue_images") == 0)
    answered = strict.metric("demur_decisions_total") - answered
    assert answered < 30
    assert strict.metric("demur_errors_total", code="client_gone") - gone > 9
    assert strict.predict(RED).status_code == 200


def test_a_deadline_that_passes_in_the_queue_drops_the_image(strict):
    answered = strict.metric("demur_decisions_total")
    with ThreadPoolExecutor() as pool:
        pool.submit(strict.predict_batch, [RED] * 30)
        wait_until(lambda: strict.metric("demur_queue_images") == 30)
        assert strict.predict(RED, headers={"X-Deadline-Ms": "10"}).status_code == 504
    assert strict.metric("demur_decisions_total") == answered + 30


def test_500_connections_at_once_get_200_or_503_in_real_batches(server):
    answered = server.metric("demur_decisions_total")
    batches = server.metric("demur_batch_size_count")
    worker = server.workers()[0]
    with ExitStack() as stack:
        worker.suspend()  # So that all of them are waiting when it next looks.
        try:
            connections = [stack.enter_context(server.connect()) for _ in range(500)]
            for connection in connections:
                connection.sendall(wire.post(RED))
        finally:
            worker.resume()
        statuses = Counter(wire.reply(connection)[0] for connection in connections)
    assert statuses.keys() <= {200, 503}
    assert statuses[200] == server.metric("demur_decisions_total") - answered >= 256
    assert server.metric("demur_batch_size_count") - batches < statuses[200] / 8
    assert server.predict(RED).status_code == 200


def test_a_slow_model_runs_in_small_batches(slow_bundle):
    with serve(slow_bundle, "--threads", 1) as server:
        assert server.predict_batch([RED] * 32).status_code == 200
        assert server.metric("demur_batch_size_sum") == 32
        assert 2 <= server.metric("demur_batch_size_count") <= 32 / 8


@pytest.mark.slow
def test_five_times_the_sustainable_load_for_a_minute(strict):
    began = time.monotonic()
    strict.predict_batch([RED] * 20)
    rate = 5 * 20 / (time.monotonic() - began)
    worker = strict.workers()[0]
    before = peak = worker.memory_info().rss

    async def flood():
        nonlocal peak
        start, requests = time.monotonic(), []
        for index in range(int(rate * OVERLOAD_SECONDS)):
            await asyncio.sleep(start + index / rate - time.monotonic())
            requests.append(asyncio.create_task(wire.send_once(strict.port, RED)))
            peak = max(peak, worker.memory_info().rss)
        return Counter(await asyncio.gather(*requests))

    statuses = asyncio.run(flood())
    assert statuses.keys() == {200, 503}
    assert statuses[200] > statuses.total() / 25  # A fifth, on cores that nothing else uses.
    assert peak - before < 30e6
    assert strict.predict(RED).status_code == 200
    assert strict.metric("demur_queue_images") == strict.metric("demur_in_flight_bytes") == 0

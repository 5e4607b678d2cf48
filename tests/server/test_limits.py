import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from demur.server.settings import Settings
from support import pictures, tiny, wire
from support.server import wait_until

RED = tiny.encode(tiny.RED)


@pytest.fixture(scope="module")
def large():
    """A PNG of 49 megapixels, which takes a good part of a second to decode."""
    return pictures.encode(np.full((7000, 7000), 120, np.uint8), compress_level=1)


def has_reply(connection, wait=0):
    return bool(select.select([connection], [], [], wait)[0])


def refusal(connection):
    status, document = wire.reply(connection)
    return status, document["code"]


def test_a_large_body_is_refused_before_it_is_sent(strict):
    with strict.connect() as connection:
        connection.sendall(wire.head(100_001))
        assert refusal(connection) == (413, "body_too_large")


def test_a_chunked_body_is_refused_as_it_passes_the_limit(strict):
    with strict.connect() as connection:
        connection.sendall(wire.head(None) + wire.chunk(bytes(100_001)))
        assert refusal(connection) == (413, "body_too_large")


def test_a_body_at_the_limit_is_answered(strict):
    assert strict.predict(RED.ljust(100_000, b"\0")).json()["label"] == "red"


def test_a_client_that_sends_a_huge_body_whole_still_reads_the_refusal(server):
    assert server.predict(bytes(33 << 20)).json()["code"] == "body_too_large"


def test_pixels_are_counted_from_the_header(strict):
    header_only = tiny.encode(tiny.flat(90, 101))[:60]
    assert strict.predict(header_only).json()["code"] == "image_too_large"
    assert strict.predict(tiny.encode(tiny.flat(90, 100))).status_code == 200


def test_a_batch_is_refused_at_its_first_image_too_many(strict):
    part = b'--b\r\nContent-Disposition: form-data; name="files"\r\n\r\n' + RED + b"\r\n"
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    with strict.connect() as connection:
        connection.sendall(
            wire.head(99_000, path=f"{wire.PREDICT}/batch", headers=form) + part * 41
        )
        assert refusal(connection) == (413, "too_many_images")


@pytest.mark.slow
def test_stalled_clients_are_cut_off_and_hold_nobody_up(strict):
    with ExitStack() as stack:
        silent, half_head, half_body, refused = (
            stack.enter_context(strict.connect()) for _ in range(4)
        )
        half_head.sendall(wire.post(RED)[:30])
        half_body.sendall(wire.post(RED)[:-10])
        refused.sendall(wire.head(1_000_000))
        assert refusal(refused) == (413, "body_too_large")
        refused.sendall(b"more")
        assert strict.predict(RED).status_code == 200
        assert refusal(half_body) == (408, "read_timeout")
        assert [each.recv(1) for each in (silent, half_head, half_body, refused)] == [b""] * 4
    assert strict.metric("demur_in_flight_bytes") == 0


def test_a_slow_body_within_its_time_is_answered(strict):
    with strict.connect() as connection:
        connection.sendall(wire.post(RED)[:-10])
        time.sleep(0.2)
        connection.sendall(RED[-10:])
        assert wire.reply(connection)[1]["label"] == "red"


@pytest.mark.parametrize("start", [b"\x16\x03\x01 not http", b"GET / HTTP/1.1\r\nCookie: "])
def test_garbage_and_endless_headers_are_refused(strict, start):
    with strict.connect() as connection:
        connection.sendall(start)
        while not has_reply(connection, wait=0.2):
            connection.sendall(b"a" * 70_000)
        assert refusal(connection) == (400, "malformed_request")


def test_bytes_in_flight_are_limited(strict):
    with strict.connect() as first, strict.connect() as second:
        for connection in (first, second):
            connection.sendall(wire.head(100_000) + bytes(99_000))
        wait_until(lambda: strict.metric("demur_in_flight_bytes") == 198_000)
        response = strict.predict(bytes(60_000))
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert strict.predict(RED).status_code == 200
    wait_until(lambda: strict.metric("demur_in_flight_bytes") == 0)


def test_a_full_queue_refuses_and_the_probes_still_answer(strict):
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(strict.predict_batch, [RED] * 40)
        wait_until(lambda: strict.metric("demur_queue_images") == 40)
        refused = strict.predict(RED)
        assert strict.http.get("/readyz").status_code == 200
        assert (refused.json()["code"], refused.headers["Retry-After"]) == ("overloaded", "1")
        assert len(batch.result().json()["results"]) == 40
    assert strict.predict(RED).status_code == 200


def test_one_large_image_does_not_stall_smaller_ones(server, large):
    medium = tiny.encode(tiny.flat(tiny.CENTRES[0], 480), "JPEG")
    with server.connect() as connection:
        connection.sendall(wire.post(large))
        wait_until(lambda: server.metric("demur_queue_images") == 1)
        assert [server.predict(each).json()["label"] for each in (RED, medium)] == ["red"] * 2
        assert not has_reply(connection)
        assert wire.reply(connection)[0] == 200


def test_uploads_never_touch_the_disk(server):
    worker = server.workers()[0]
    before = {file.path for file in worker.open_files()}
    body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n' + bytes(
        8 << 20
    )
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    written = worker.io_counters().write_chars
    with server.connect() as connection:
        connection.sendall(wire.head(9 << 20, headers=form) + body)
        wait_until(lambda: server.metric("demur_in_flight_bytes") == len(body))
        assert worker.io_counters().write_chars - written < 4 << 20
        assert {file.path for file in worker.open_files()} <= before
    wait_until(lambda: server.metric("demur_in_flight_bytes") == 0)


@pytest.mark.slow
def test_abandoned_uploads_do_not_pile_up_in_memory(server, large):
    worker = server.workers()[0]
    upload = wire.post(large + bytes(25 << 20))
    before = worker.memory_info().rss
    for _ in range(6):
        with server.connect() as connection:
            connection.sendall(upload)
            wait_until(lambda: server.metric("demur_queue_images") or has_reply(connection))
        wait_until(lambda: server.metric("demur_in_flight_bytes") == 0)
    wait_until(lambda: worker.memory_info().rss - before < 80e6, timeout=30)  # of 160 MB sent


@pytest.mark.slow
@pytest.mark.parametrize("side", [3500, 4500], ids=["a smaller pool", "the same pool"])
def test_a_photograph_does_not_wait_for_a_batch_of_large_images(server, large, side):
    photograph = pictures.encode(np.full((side, side), 120, np.uint8), "JPEG")
    answered = server.metric("demur_decisions_total")
    threads = Settings().threads_per_worker
    part = b'--b\r\nContent-Disposition: form-data; name="files"\r\n\r\n%b\r\n' % large
    form = "Content-Type: multipart/form-data; boundary=b\r\n"
    with server.connect() as connection:
        connection.sendall(
            wire.post(part * 64 + b"--b--", path=f"{wire.PREDICT}/batch", headers=form)
        )
        wait_until(lambda: server.metric("demur_queue_images") == 64)
        assert server.predict(photograph).status_code == 200
        assert server.metric("demur_decisions_total") - answered < min(3 * threads + 4, 60)
    wait_until(lambda: server.metric("demur_queue_images") == 0)


def test_a_deadline_ends_the_wait_for_an_image_that_is_being_decoded(server, large):
    began = time.monotonic()
    assert server.predict(large).status_code == 200
    allowed = {"X-Deadline-Ms": str(1000 * (time.monotonic() - began) / 4)}
    assert server.predict(large, headers=allowed).status_code == 504
    reply = server.predict_batch([RED, large], headers=allowed)
    quick, slow = reply.json()["results"]
    assert slow["error"]["code"] == "deadline_exceeded"
    took = float(reply.headers["Server-Timing"].partition("=")[2])
    # A starved server may miss the deadline. It must then withhold the label.
    assert quick.get("label") == "red" or took > float(allowed["X-Deadline-Ms"]) * 0.9
    assert "label" not in quick or took < float(allowed["X-Deadline-Ms"]) + 20

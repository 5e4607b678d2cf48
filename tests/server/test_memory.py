"""The memory rule: a warm worker, twice --max-bytes-in-flight, and --max-decode-bytes."""

import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import numpy as np
import pytest

from demur.bundle.store import write_bundle
from demur.schema.errors import ImageTooLargeError
from demur.server.core.memory import PixelMemory
from demur.server.settings import Settings
from support import enlarger, pictures, tiny, wire
from support.server import serve, status_bytes, wait_until

MIB = 1 << 20
RED = tiny.encode(tiny.RED)
on_linux = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's /proc")


def webp(side):
    return pictures.encode(tiny.flat(tiny.CENTRES[0], side), "WEBP", lossless=True, method=0)


def all_at_once(server, requests):
    """The statuses, and how far the worker's resident memory rose."""
    worker = server.workers()[0]
    before = status_bytes(worker, "VmRSS")
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in requests]
        for connection, request in zip(connections, requests, strict=True):
            connection.settimeout(300)
            connection.sendall(request)
        statuses = [wire.reply(connection)[0] for connection in connections]
    return statuses, status_bytes(worker, "VmHWM") - before


@pytest.fixture(scope="module")
def capped(tiny_bundle, tmp_path_factory):
    write_bundle(enlarger.make_bundle(), x4 := tmp_path_factory.mktemp("memory") / "x4")
    limits = "--max-decode-bytes", 160 * MIB, "--max-bytes-in-flight", 16 * MIB
    with serve(tiny_bundle, x4, "--threads", 8, *limits) as server:
        yield server


@on_linux
def test_images_of_every_kind_at_once_stay_within_the_rule(capped):
    flat = tiny.flat(tiny.CENTRES[0], 1500)
    files = [
        *[webp(2000)] * 4,
        *[pictures.encode(np.dstack([flat, flat[..., 0]]), compress_level=1)] * 2,
        *[pictures.encode(flat, "TIFF", compression="tiff_adobe_deflate")] * 2,
        *[pictures.encode(flat, "JPEG", progressive=True)] * 4,
    ]
    poster = wire.post(pictures.encode(flat[:500, :500]), path="/v1/models/x4/upscale")
    statuses, rise = all_at_once(capped, [*map(wire.post, files), poster, poster])
    assert set(statuses) == {200}
    assert 60 * MIB < rise < (160 + 2 * 16) * MIB


def test_an_image_that_could_never_fit_is_refused_but_the_same_as_a_jpeg_is_not(capped):
    refusal = capped.predict(webp(2400)).json()
    assert (refusal["code"], "--max-decode-bytes" in refusal["detail"]) == ("image_too_large", True)
    assert capped.predict(tiny.encode(tiny.flat(tiny.CENTRES[0], 2400), "JPEG")).status_code == 200


@on_linux
def test_running_out_of_memory_is_the_server_s_fault_and_fails_one_image(capped):
    heavy, worker = webp(2000), capped.workers()[0]
    assert capped.predict(heavy).status_code == 200  # Its threads exist from here on.
    before = worker.rlimit(resource.RLIMIT_DATA)
    worker.rlimit(resource.RLIMIT_DATA, (status_bytes(worker, "VmData") + 4 * MIB, before[1]))
    try:
        results = capped.predict_batch([RED, webp(4000), RED]).json()["results"]
    finally:
        worker.rlimit(resource.RLIMIT_DATA, before)
    assert [each.get("label") or each["error"]["code"] for each in results] == [
        *("red", "overloaded", "red")
    ]
    assert capped.predict(heavy).status_code == 200


@on_linux
@pytest.mark.slow
def test_the_largest_webps_at_once_are_answered_under_a_cap_of_2_gib(tiny_bundle):
    with serve(tiny_bundle, "--threads", 2, ulimit=f"-d {2 << 20}") as server:
        statuses, _ = all_at_once(server, [wire.post(webp(5400))] * 2)
        assert statuses == [200, 200]
        assert server.predict(webp(8000)).status_code == 413  # It needs more than the budget.
        assert status_bytes(server.workers()[0], "VmHWM") < 1.5 * 2**30


class Holders:
    """Threads that each hold some of `memory` until they are told to stop."""

    def __init__(self, memory, pool):
        self.memory, self.pool, self.holding, self.stops = memory, pool, set(), {}

    def start(self, name, amount):
        def hold():
            with self.memory.held(amount):
                self.holding.add(name)
                stop.wait(60)
                self.holding.remove(name)

        def arrived():
            with self.memory._changed:
                return len(self.holding) + sum(map(len, self.memory._waiting)) == len(self.stops)

        stop = self.stops[name] = Event()
        self.pool.submit(hold)
        wait_until(arrived)

    def stop(self, name, *, then):
        self.stops.pop(name).set()
        wait_until(lambda: self.holding == then, timeout=20)


def test_heavy_images_take_turns_while_light_ones_pass_them():
    with ThreadPoolExecutor(8) as pool:
        holders = Holders(PixelMemory(800), pool)
        for name, amount in {"a": 400, "b": 700, "c": 200, "light": 100, "late": 1}.items():
            holders.start(name, amount)
        assert holders.holding == {"a", "light"}  # Neither c nor late may starve b.
        holders.stop("light", then={"a", "late"})
        holders.stop("a", then={"b", "late"})
        holders.stop("b", then={"c", "late"})
        holders.stop("c", then={"late"})
        holders.stop("late", then=set())


def test_the_budget_always_holds_and_a_failure_gives_its_room_back():
    memory = PixelMemory(limit := Settings().max_decode_bytes)
    with pytest.raises(ImageTooLargeError), memory.held(limit):
        pass
    for _ in range(2):
        with pytest.raises(ZeroDivisionError), memory.held(memory.most):
            _ = 1 / 0

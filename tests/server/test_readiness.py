"""/readyz tells the truth, and a sender cannot make it lie."""

import asyncio
import threading

import httpx
import psutil
import pytest

from demur.bundle.store import write_bundle
from demur.server.app import create_app
from demur.server.core import health
from demur.server.settings import Settings
from support import enlarger, tiny, wire
from support.server import serve, wait_until

RED = tiny.encode(tiny.RED)


def readiness(server):
    paths = "/readyz", "/v2/health/ready", "/v2/models/tiny/ready"
    return [server.http.get(path).status_code for path in paths]


def test_a_log_that_cannot_be_opened_is_reported_before_any_request(server, log_path):
    log_path.unlink(missing_ok=True)
    log_path.mkdir()
    try:
        assert readiness(server) == [503, 400, 400]
        problem = server.http.get("/readyz").json()
        assert (problem["code"], "the decision log" in problem["detail"]) == ("not_ready", True)
        assert log_path.name not in problem["detail"]  # The route needs no key.
        assert server.http.get("/healthz").status_code == 200
    finally:
        log_path.rmdir()
    assert readiness(server) == [200] * 3


@pytest.mark.slow
def test_one_worker_s_full_disk_shows_in_all_and_clears_with_no_traffic(tiny_bundle, tmp_path):
    def ready_on_fresh_connections():
        with httpx.Client(headers={"Connection": "close"}, trust_env=False, timeout=60) as client:
            return {client.get(f"{server.url}/readyz").status_code for _ in range(12)}

    with serve(tiny_bundle, "--workers", 2, "--decision-log", log := tmp_path / "log") as server:
        worker = server.workers()[0]
        usual = worker.rlimit(psutil.RLIMIT_FSIZE)
        worker.rlimit(psutil.RLIMIT_FSIZE, (1000, usual[1]))
        wait_until(lambda: server.predict(RED, headers={"Connection": "close"}).status_code == 500)
        written = log.read_bytes()
        wait_until(lambda: server.metric("demur_workers_failing") == 1)
        assert ready_on_fresh_connections() == {503}
        worker.rlimit(psutil.RLIMIT_FSIZE, usual)
        wait_until(lambda: server.metric("demur_workers_failing") == 0)
        assert ready_on_fresh_connections() == {200}
        assert log.read_bytes() == written


def test_images_that_a_sound_graph_fails_on_leave_it_ready(strict):
    for _ in range(5):
        assert strict.predict(tiny.encode(tiny.POISON)).status_code == 500
        assert readiness(strict) == [200] * 3


def in_process(bundle, scenario):
    async def run():
        app = create_app(Settings(models=(str(bundle),)))
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            await scenario(app.state.service, client)

    asyncio.run(run())


def test_a_graph_that_fails_on_every_image_is_unready_until_it_mends(tiny_bundle, monkeypatch):
    async def scenario(service, client):
        runtime = service.registry.get("tiny").task.scorer.runtime
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "run", lambda _: 1 / 0)  # As when a GPU is lost.
            assert (await client.post(wire.PREDICT, content=RED)).status_code == 500
            assert "a model's graph" in (await client.get("/readyz")).json()["detail"]
        assert (await client.get("/readyz")).status_code == 200

    in_process(tiny_bundle, scenario)


def test_an_upscaler_passes_the_check_that_follows_a_failure(tmp_path):
    async def scenario(service, client):
        service.health.suspect()
        assert (await client.get("/readyz")).status_code == 200

    write_bundle(enlarger.make_bundle(), tmp_path / "x4")
    in_process(tmp_path / "x4", scenario)


def test_a_check_that_hangs_is_a_failure(tiny_bundle, monkeypatch):
    async def scenario(service, client):
        service.health.add("a database", (released := threading.Event()).wait)
        try:
            assert (await client.get("/readyz")).status_code == 503
        finally:
            released.set()

    monkeypatch.setattr(health, "_SECONDS_FOR_A_CHECK", 0.01)
    in_process(tiny_bundle, scenario)

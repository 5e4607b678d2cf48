import asyncio
import json
import shutil
import signal
import socket
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from demur.bundle.store import write_bundle
from demur.schema.decision_log import DecisionRecord
from support import bundles, tiny, wire
from support.server import run_serve, serve, wait_until

RED = tiny.encode(tiny.RED)


def send_many(port, count):
    async def send_all():
        return await asyncio.gather(*(wire.send_once(port, RED) for _ in range(count)))

    return asyncio.run(send_all())


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_killed_worker_is_replaced_and_no_count_or_record_is_lost(tiny_bundle, tmp_path):
    log = tmp_path / "log.jsonl"
    with serve(tiny_bundle, "--workers", 2, "--decision-log", log) as server:
        server.http.headers["Connection"] = "close"
        before = [worker.io_counters().write_chars for worker in server.workers()]
        assert send_many(server.port, 100) == [200] * 100
        after = [worker.io_counters().write_chars for worker in server.workers()]
        assert all(late - early > 10_000 for early, late in zip(before, after, strict=True))

        victim = server.workers()[0]
        victim.kill()
        wait_until(lambda: is_gone(victim))
        assert send_many(server.port, 100) == [200] * 100

        assert {server.metric("demur_decisions_total") for _ in range(8)} == {200}
        assert server.metric("demur_ood_p_value_count") == 200
        assert server.metric("demur_workers") == 2
        assert server.metric("demur_worker_starts_total") == 3
        assert server.metric("demur_certified_risk") == 0.05
        records = [
            DecisionRecord.model_validate_json(line) for line in log.read_text().splitlines()
        ]
        assert len({record.id for record in records}) == len(records) == 200

        workers = server.workers()
        server.process.kill()
        wait_until(lambda: all(map(is_gone, workers)))


@pytest.mark.slow
def test_sigterm_under_load_turns_readyz_503_and_loses_no_request(slow_bundle, tmp_path):
    log = tmp_path / "log.jsonl"
    with serve(slow_bundle, "--workers", 2, "--decision-log", log) as server:
        statuses = Counter()

        async def keep_sending():
            with suppress(ConnectionRefusedError):
                while True:
                    status = await wire.send_once(server.port, RED)
                    statuses[status] += 1

        def stop():
            wait_until(lambda: statuses.total() >= 20)
            server.process.terminate()
            wait_until(lambda: server.http.get("/readyz").status_code == 503)
            assert server.http.get("/healthz").status_code == 200

        async def run():
            await asyncio.gather(asyncio.to_thread(stop), *(keep_sending() for _ in range(16)))

        asyncio.run(run())
        assert server.process.wait(60) == 0
        assert statuses == {200: len(log.read_text().splitlines())}
        assert "Traceback" not in server.output()


@pytest.mark.slow
def test_a_stalled_upload_cannot_hold_up_ctrl_c(tiny_bundle):
    with serve(tiny_bundle, "--shutdown-timeout", 0.2) as server, server.connect() as connection:
        connection.sendall(wire.post(RED)[:-10])
        wait_until(lambda: server.metric("demur_in_flight_bytes"))
        for process in (*server.workers(), server.process):  # as a terminal does
            process.send_signal(signal.SIGINT)
        assert wire.reply(connection)[1]["code"] == "shutting_down"
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.output()


@pytest.mark.slow
def test_the_port_of_another_demur_is_not_shared(tiny_bundle):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as first:  # as its workers listen
        second = run_serve(tiny_bundle, "--workers", 2, "--port", first.getsockname()[1])
    assert second.returncode == 1
    assert "already in use" in second.stderr


def truncate(folder):
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:100])


def loosen(folder):
    manifest = json.loads((folder / "bundle.json").read_text())
    manifest["policy"]["risk"] = 0.1
    (folder / "bundle.json").write_text(json.dumps(manifest))


def from_the_future(folder):
    bundles.rewrite_manifest(folder, lambda manifest: manifest.update(format_version=9))


def point_outside(folder):
    bundles.rewrite_manifest(folder, lambda manifest: manifest["files"].update({"../x": "0"}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        pytest.param(shutil.rmtree, "no folder or shipped model", marks=pytest.mark.slow),
        (truncate, "model.onnx does not match"),
        pytest.param(loosen, "it was altered", marks=pytest.mark.slow),
        pytest.param(from_the_future, "Upgrade demur", marks=pytest.mark.slow),
        pytest.param(point_outside, "../x", marks=pytest.mark.slow),
    ],
)
def test_one_bad_bundle_stops_the_server_with_its_cause(tiny_bundle, tmp_path, damage, cause):
    damage(bad := shutil.copytree(tiny_bundle, tmp_path / "bad"))
    result = run_serve(tiny_bundle, bad)
    assert result.returncode != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert "Serving" not in result.stdout


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"DEMUR_REQUIRE_MODELS": "1", "DEMUR_MODELS": ""}, "No model is named"),
        ({"DEMUR_API_KEYS": ""}, "set but empty"),
    ],
)
def test_a_lost_variable_stops_the_server(variables, cause):
    result = run_serve(env=variables)
    assert result.returncode == 2
    assert cause in result.stderr


def test_start_up_prints_a_request_that_works(tmp_path):
    graphs = {"float32": tiny.make_graph(), "int8": tiny.make_graph()}
    write_bundle(bundles.variant(graphs=graphs), tmp_path / "my models" / "fashion")
    (tmp_path / "my models" / "samples").mkdir()
    (sample := tmp_path / "my models" / "samples" / "bag.png").write_bytes(RED)
    variables = {"DEMUR_MODELS": str(sample.parents[1]), "DEMUR_PRECISION": "float32"}
    with serve("--require-models", "--access-log", env=variables) as server:
        route = "/v1/models/fashion/predict"
        assert f"curl --data-binary '@{sample}' {server.url}{route}\n" in server.output()
        assert server.http.post(route, content=RED).json()["label"] == "red"
        assert server.http.get("/v1/models/fashion").json()["precision"] == "float32"
        assert f'"POST {route} HTTP/1.1" 200' in server.output()
        assert server.workers()[0].memory_info().rss < 250e6

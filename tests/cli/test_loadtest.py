import signal
import threading

import pytest

from demur.monitoring import load_test as load
from support import tiny
from support.server import serve, wait_until


@pytest.fixture(scope="module")
def server(tiny_bundle):
    with serve(tiny_bundle, "--workers", "2") as running:
        yield running


def decisions(server):
    actions = ("accept", "retake", "refer")
    return {action: server.metric("demur_decisions_total", action=action) for action in actions}


def test_no_request_fails_and_the_servers_counters_match(demur, server, site):
    before = decisions(server)
    result = demur("loadtest", server.url, site, "--requests", 600, "--json").json()
    counted = {action: n - before[action] for action, n in decisions(server).items()}
    assert result["actions"] == {action: n for action, n in counted.items() if n}
    assert (result["requests"], sum(counted.values()), result["failures"]) == (600, 600, {})
    latency = result["latency_ms"]
    assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]


def test_a_fixed_rate_sends_rate_times_duration(demur, server, site):
    result = demur("loadtest", server.url, site, "--rate", 20, "--duration", 1, "--json").json()
    assert sum(result["actions"].values()) == 20
    assert result["seconds"] > 0.9
    assert not result["generator_is_bottleneck"]


def test_a_stall_counts_against_every_request_that_it_held_up(demur, server, site):
    before, workers = server.metric("demur_decisions_total"), server.workers()

    def stall():
        wait_until(lambda: server.metric("demur_decisions_total") > before)
        for worker in workers:
            worker.send_signal(signal.SIGSTOP)
        threading.Event().wait(1.5)
        for worker in workers:
            worker.send_signal(signal.SIGCONT)

    (staller := threading.Thread(target=stall)).start()
    run = demur(
        "loadtest", server.url, site, "--rate", 40, "--duration", 2, "--concurrency", 1, "--json"
    )
    staller.join()
    assert run.json()["latency_ms"]["p90"] > 500  # Only one request was in flight during it.
    assert "Raise --concurrency" in run.err


def test_a_saturated_generator_says_so(demur, server, site, monkeypatch):
    def slow_json(text, parse=load.from_json):
        threading.Event().wait(0.03)
        return parse(text)

    monkeypatch.setattr(load, "from_json", slow_json)
    assert "it, not the server" in demur("loadtest", server.url, site, "--requests", 40).err


@pytest.mark.parametrize("limit", [("--max-p99-ms", 0.001), ("--min-throughput", 1e9)])
def test_a_passed_limit_fails_the_run(demur, server, site, limit):
    run = demur("loadtest", server.url, site, "--requests", 5, *limit)
    assert (run.code, limit[0] in run.err, "p99" in run.out) == (1, True, True)


def test_failures_are_counted_by_code(demur, server, tmp_path):
    (tmp_path / "cut.png").write_bytes(tiny.encode(tiny.RED)[:60])
    run = demur("loadtest", server.url, tmp_path, "--requests", 3)
    assert (run.code, "failed: bad_image" in run.out) == (1, True)
    assert demur("loadtest", server.url, tmp_path, "--requests", 3, "--max-failures", 3).code == 0


@pytest.mark.parametrize("wrong", [("--model", "absent"), ("--rate", 0), ("--duration", "inf")])
def test_a_wrong_call_sends_nothing(demur, server, site, wrong):
    before = decisions(server)
    assert demur("loadtest", server.url, site, *wrong).code == 2
    assert decisions(server) == before

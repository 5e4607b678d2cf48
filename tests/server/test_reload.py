"""SIGHUP, and what a replaced worker serves, through real processes."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest

from demur.bundle.contents import Bundle
from demur.bundle.store import read_bundle, write_bundle
from support import bundles, tiny, wire
from support.server import COMMAND, environment, serve, wait_until

RED = tiny.encode(tiny.RED)
INFER = (
    b'{"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], '
    b'"parameters": {"binary_data_size": %d}}]}' % (len(RED) + 4)
)


class Releases:
    """`link` is a symlink named `tiny`, which `publish` points at a new version each time."""

    def __init__(self, bundle, folder):
        self._bundle, self._folder, self._count = read_bundle(bundle), folder, 0
        self.link = folder / "tiny"
        self.first = self.publish()

    def publish(self, *, graph=None, padding=0):
        self._count += 1
        # A protobuf field that ONNX does not know changes the hash and nothing else.
        graph = graph or self._bundle.files["model.onnx"] + b"\xf8\x07\x01" * self._count
        files = {**self._bundle.files, "model.onnx": graph, "notes.txt": bytes(padding)}
        bundle = Bundle(self._bundle.manifest, files).sealed()
        write_bundle(bundle, folder := self._folder / f"release-{self._count}")
        (self._folder / "next").symlink_to(folder)
        (self._folder / "next").replace(self.link)
        return bundle.version("float32")


@pytest.fixture
def releases(tiny_bundle, tmp_path):
    return Releases(tiny_bundle, tmp_path)


def reload(server, *, send=os.kill):
    """Send SIGHUP, wait for the outcome, and return whether the reload succeeded."""
    before = server.metric("demur_reloads_total")
    assert f"kill -HUP {server.process.pid}\n" in server.output()
    send(server.process.pid, signal.SIGHUP)
    wait_until(lambda: server.metric("demur_reloads_total") > before)
    return server.metric("demur_reload_failed") == 0


def served(server, model="tiny"):
    """The versions that 24 new connections get, which all but surely reach both workers."""
    server.http.headers["Connection"] = "close"
    return {server.predict(RED, model=model).json()["version"] for _ in range(24)}


def gauged(server):
    gauges = ("demur_model_info", "demur_certified_risk", "demur_expected_class_share")
    return {sample.labels["version"] for sample in server.samples() if sample.name in gauges}


def kill_a_worker(server, victim=None):
    server.http.headers["Connection"] = "close"
    starts, count = server.metric("demur_worker_starts_total"), len(server.workers())
    victim = victim or server.workers()[0]
    victim.kill()
    wait_until(lambda: not victim.is_running())
    wait_until(lambda: server.metric("demur_worker_starts_total") > starts)
    assert server.metric("demur_workers") == count


@contextmanager
def traffic(server):
    """Three keep-alive clients, one on each route. Yields the answers counted by version."""
    versions, stop = [], threading.Event()

    def single(http):
        return [http.post(wire.PREDICT, content=RED).json()["version"]]

    def batch(http):
        reply = http.post(f"{wire.PREDICT}/batch", files=[("files", RED)] * 3)
        return [answer["version"] for answer in reply.json()["results"]]

    def v2(http):
        body = INFER + len(RED).to_bytes(4, "little") + RED
        headers = {"Inference-Header-Content-Length": str(len(INFER))}
        reply = http.post("/v2/models/tiny/infer", content=body, headers=headers)
        return [reply.json()["model_version"]]

    def keep_sending(send):
        ports = set()

        def note_port(reply):
            ports.add(reply.extensions["network_stream"].get_extra_info("client_addr"))

        hooks = {"response": [note_port]}
        with httpx.Client(base_url=server.url, trust_env=False, event_hooks=hooks) as http:
            while not stop.is_set():
                versions.extend(send(http))
        assert len(ports) == 1, "the connection was closed"

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_sending, send) for send in (single, batch, v2)]
        try:
            yield versions
        finally:
            stop.set()
    for client in clients:
        client.result()


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_reloads_under_load_lose_no_request_count_or_record(releases, tmp_path, workers):
    log = tmp_path / "log.jsonl"
    with serve(releases.link, "--workers", workers, "--decision-log", log) as server:
        pids, version = server.workers(), releases.first
        with traffic(server) as versions:
            for send in (os.kill, os.killpg, os.kill):
                wait_until(lambda: version in versions)  # noqa: B023
                version = releases.publish()
                assert reload(server, send=send)
            wait_until(lambda: version in versions)
        answered = Counter(versions)
        assert len(answered) == 4
        logged = Counter(json.loads(line)["version"] for line in log.read_text().splitlines())
        assert logged == answered
        assert {v: server.metric("demur_decisions_total", version=v) for v in answered} == answered
        assert server.metric("demur_errors_total") == 0
        assert served(server) == gauged(server) == {version}
        assert server.predict(RED, version=version).status_code == 200
        assert server.predict(RED, version=releases.first).status_code == 409
        assert server.workers() == pids
        assert f"Now serving 'tiny' {version}" in server.output()


@pytest.mark.slow
def test_queued_and_half_sent_requests_finish_on_the_version_they_pinned(slow_bundle, tmp_path):
    releases = Releases(slow_bundle, tmp_path)
    pinned = wire.post(RED, path=f"{wire.PREDICT}?version={releases.first}")
    with (
        serve(releases.link, "--batch-size", 1, "--threads", 1) as server,
        server.connect() as upload,
        ThreadPoolExecutor(3) as pool,
    ):
        upload.sendall(pinned[:-10])
        wait_until(lambda: server.metric("demur_in_flight_bytes"))
        new = releases.publish()
        batches = [pool.submit(server.predict_batch, [RED] * 64) for _ in range(3)]
        wait_until(lambda: server.metric("demur_queue_images") == 192)
        assert reload(server)
        upload.sendall(pinned[-10:])
        assert wire.reply(upload)[1]["version"] == releases.first
        answers = [answer for batch in batches for answer in batch.result().json()["results"]]
        assert [answer["version"] for answer in answers] == [releases.first] * 192
        assert gauged(server) == {new}


@pytest.mark.slow
def test_one_bad_bundle_keeps_every_old_model_until_a_good_reload(releases, tiny_bundle, tmp_path):
    (folder := tmp_path / "models").mkdir()
    other = shutil.copytree(tiny_bundle, folder / "other")
    with serve(folder, releases.link, "--workers", 2) as server:
        shutil.move(other, folder / "renamed")
        releases.publish(graph=b"not a graph")  # Its hash is right, so only a worker can tell.
        assert not reload(server)
        assert "old models go on serving. ONNX Runtime cannot load" in server.output()
        (releases.link / "scores.npz").write_bytes(b"")
        assert not reload(server)
        assert "scores.npz does not match" in server.output()
        kill_a_worker(server)
        assert server.metric("demur_reload_failed") == 1
        assert served(server) == {releases.first}
        assert server.predict(RED, model="renamed").status_code == 404
        others = served(server, "other")

        new = releases.publish()
        assert reload(server)
        releases.link.unlink()
        kill_a_worker(server)
        assert served(server) == {new}
        assert served(server, "renamed") == others
        assert server.predict(RED, model="other").status_code == 404
        assert server.metric("demur_decisions_total", model="other") == 24


def test_a_moved_folder_never_becomes_the_shipped_model_of_its_name(tiny_bundle, tmp_path):
    shutil.copytree(tiny_bundle, tmp_path / "blood")
    with serve("blood", "--require-models", cwd=tmp_path) as server:
        ours = served(server, "blood")
        (tmp_path / "blood").rename(tmp_path / "moved")
        kill_a_worker(server)
        assert served(server, "blood") == ours
        assert not reload(server)
        assert served(server, "blood") == ours


@pytest.mark.slow
def test_a_successor_keeps_to_the_precision_of_the_first_workers(tmp_path):
    graphs = {"float32": tiny.make_graph(), "int8": tiny.make_graph()}
    write_bundle(bundles.variant(graphs=graphs), tmp_path / "tiny")
    # The int8 graph fails its probes until the marker exists.
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom demur.inference import graph_choice as g\n"
        "check = g.replay_probes\n"
        "def replay(bundle, precision, runtime):\n"
        "    if precision == 'int8' and not os.path.exists('marker'):\n"
        "        raise g.BundleError('not on this CPU')\n"
        "    return check(bundle, precision, runtime)\n"
        "g.replay_probes = replay\n"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with serve("tiny", cwd=tmp_path, env={"PYTHONPATH": path}) as server:
        (tmp_path / "marker").touch()
        kill_a_worker(server)
        assert server.http.get("/v1/models/tiny").json()["precision"] == "float32"
        assert reload(server)
        assert server.http.get("/v1/models/tiny").json()["precision"] == "int8"


def hold_up_a_reload(server):
    """Start a reload that cannot end, and return the stopped worker that it waits for."""
    supervisor, stopped = psutil.Process(server.process.pid), server.workers()[-1]
    stopped.suspend()
    written = supervisor.io_counters().write_chars
    supervisor.send_signal(signal.SIGHUP)
    wait_until(lambda: supervisor.io_counters().write_chars > written)
    return stopped


@pytest.mark.slow
def test_a_death_a_second_sighup_or_a_stop_during_a_reload(releases):
    with serve(releases.link, "--workers", 2) as server:
        server.http.headers["Connection"] = "close"
        releases.publish()
        (victim := hold_up_a_reload(server)).kill()
        wait_until(lambda: not victim.is_running())
        wait_until(lambda: server.metric("demur_reload_failed"))
        wait_until(lambda: server.metric("demur_workers") == 2)
        assert served(server) == gauged(server) == {releases.first}

        stopped = hold_up_a_reload(server)
        newest = releases.publish()
        server.process.send_signal(signal.SIGHUP)
        stopped.resume()
        wait_until(lambda: server.metric("demur_reloads_total", outcome="ok") == 2)
        assert served(server) == gauged(server) == {newest}

        stopped = hold_up_a_reload(server)
        server.process.terminate()
        stopped.resume()
        while server.process.poll() is None:
            os.killpg(server.process.pid, signal.SIGHUP)
            time.sleep(0.005)
        assert server.process.returncode == 0
        assert "Traceback" not in server.output()


@pytest.mark.slow
def test_a_sighup_while_the_workers_start_is_obeyed_afterwards(releases):
    published = []

    def hang_up(process):
        wait_until(psutil.Process(process.pid).children)
        published.append(releases.publish())
        os.killpg(process.pid, signal.SIGHUP)

    with serve(releases.link, "--workers", 2, while_starting=hang_up) as server:
        wait_until(lambda: server.metric("demur_reloads_total", outcome="ok"))
        assert served(server) == {*published}
        assert server.metric("demur_worker_starts_total") == 2


@pytest.mark.slow
def test_many_reloads_grow_neither_memory_nor_threads_nor_metrics(releases):
    def after_reloads(count):
        for _ in range(count):
            releases.publish(padding=4 << 20)
            assert reload(server)
            assert server.predict(RED).status_code == 200
        processes = [psutil.Process(server.process.pid), *server.workers()]
        memory = sum(each.memory_info().rss for each in processes)
        return memory, processes[1].num_threads(), len(server.samples())

    with serve(releases.link, "--threads", 2) as server:
        early, late = after_reloads(12), after_reloads(20)
        assert late[0] - early[0] < 24 << 20  # Keeping each bundle would take 80 MiB.
        assert late[1:] == early[1:]
        assert server.metric("demur_request_seconds_count") == 32
        assert server.metric("demur_decisions_total") == 11


def test_in_a_terminal_it_reloads_but_stops_once_the_terminal_is_closed(tiny_bundle):
    ours, theirs = os.openpty()
    command = [*COMMAND, tiny_bundle, "--port", "0"]
    with subprocess.Popen(command, env=environment(), stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            with os.fdopen(ours, "rb", buffering=0) as terminal:
                assert any(b"Serving on" in line for line in terminal)
                process.send_signal(signal.SIGHUP)
                assert any(b"Reloaded" in line for line in terminal)
            process.send_signal(signal.SIGHUP)
            assert process.wait(timeout=30) == 0
        finally:
            process.kill()

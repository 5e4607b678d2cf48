"""demur beside its peers over HTTP, each in turn, round after round."""

import base64
import json
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.pages import ROOT
from benchmarks.serving import Started, serve_demur, started
from benchmarks.speed.graphs import bare_backbone, plain_classifier
from benchmarks.speed.load import wrk
from benchmarks.speed.workload import Workload

DEMUR = "demur, the whole answer"
LEVELLED = "Mosec with demur's backbone and decoder"
_PEERS = Path(__file__).with_name("peers")
_ENVIRONMENT = ROOT / ".venv-peers"
_CONNECTIONS = 32
_LONE_TURNS_A_ROUND = 3
# A request that is suspended midway would teach an adaptive batcher that the model is slow.
_SECONDS_TO_DRAIN = 0.5


@dataclass(frozen=True)
class Contender:
    command: Sequence[str | Path]
    body: Path
    path: str = "/predict"
    env: Mapping[str, str] = field(default_factory=dict)


def contenders(workload: Workload, work: Path) -> dict[str, Contender]:
    """Each peer that can batch runs with and without it, so that it shows its best of both."""
    python = _peer_environment(workload.device)
    plain, ours, as_json = work / "plain.onnx", work / "ours.onnx", work / "image.json"
    plain.write_bytes(plain_classifier())
    ours.write_bytes(bare_backbone(workload.graph()))
    as_json.write_text(
        json.dumps({"images": [base64.b64encode(workload.jpeg.read_bytes()).decode()]})
    )
    shared = {
        "PEER_GRAPH": str(plain),
        "PEER_DEVICE": workload.device,
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "BENTOML_DO_NOT_TRACK": "true",
        "BENTOML_HOME": str(work),
    }
    loopback = ["--host", "127.0.0.1", "--port", "{port}"]
    mosec = [python, "with_mosec.py", "--address", *loopback[1:], "--log-level", "error"]
    uvicorn = [python, "-m", "uvicorn", "with_fastapi:app", "--workers", "2", "--no-access-log"]
    peers = {
        "Mosec": (mosec, workload.jpeg),
        "LitServe": ([python, "with_litserve.py", "{port}"], as_json),
        "BentoML": ([python, "-m", "bentoml", "serve", "with_bentoml:Service", *loopback], as_json),
    }
    serve = serve_demur(workload.model, "--workers", "2", "--device", workload.device)
    levelled = {"PEER_GRAPH": str(ours), "PEER_DEMUR_SIZE": str(workload.info.preprocessing.size)}
    entries = {
        DEMUR: Contender(serve, workload.jpeg, workload.route),
        LEVELLED: Contender(mosec, workload.jpeg, env=shared | levelled | {"PEER_BATCH": "16"}),
        "FastAPI": Contender(
            [*uvicorn, *loopback], workload.jpeg, env=shared | {"PEER_BATCH": "1"}
        ),
    }
    for name, (command, body) in peers.items():
        entries[name] = Contender(command, body, env=shared | {"PEER_BATCH": "1"})
        entries[f"{name}, batching"] = Contender(command, body, env=shared | {"PEER_BATCH": "16"})
    return entries


def contest(
    entries: Mapping[str, Contender],
    *,
    rounds: int,
    seconds: int,
    connections: int = _CONNECTIONS,
    lone: bool = True,
) -> dict[str, dict[str, list[float]]]:
    """Each contender's figures, one a turn.

    A shared machine's speed drifts within a minute, so the turns are short. Every server stays
    started, and is suspended between its turns, because some poll while they are idle.
    """
    results: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in entries}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(_suspended(each)) for name, each in entries.items()}
        for name in [*entries] * rounds:
            with _turn(entries[name], servers[name]) as load:
                load(connections=connections, seconds=1)  # every worker is warm
                run = load(connections=connections, seconds=seconds)
            rate = (run["requests"] - run["refused"]) / run["seconds"]
            results[name]["per_second"].append(round(rate, 1))
            results[name]["p99_ms"].append(run["p99_ms"])
            results[name]["failed"].append(run["refused"] + run["lost"])
        for name in [*entries] * rounds * _LONE_TURNS_A_ROUND * lone:
            with _turn(entries[name], servers[name]) as load:
                run = load(connections=1, seconds=1)
            results[name]["lone_ms"].append(run["p50_ms"])
            results[name]["failed"].append(run["refused"] + run["lost"])
    return {name: dict(figures) for name, figures in results.items()}


@contextmanager
def _suspended(contender: Contender) -> Iterator[Started]:
    probe = contender.body.read_bytes()
    with started(
        contender.command, probe=contender.path, body=probe, env=contender.env, cwd=_PEERS
    ) as server:
        with _turn(contender, server) as load:
            load(connections=_CONNECTIONS, seconds=2)  # every worker is up
        try:
            yield server
        finally:
            server.signal_all(signal.SIGCONT)


@contextmanager
def _turn(contender: Contender, server: Started) -> Iterator[Callable[..., dict[str, float]]]:
    def load(*, connections: int, seconds: int) -> dict[str, float]:
        url = server.url + contender.path
        run = wrk(url, [contender.body], connections=connections, seconds=seconds)
        time.sleep(_SECONDS_TO_DRAIN)
        return run

    server.signal_all(signal.SIGCONT)
    yield load
    server.signal_all(signal.SIGSTOP)


def _peer_environment(device: str) -> Path:
    """The peers' pins stay out of demur's environment. The libraries that do the work match."""
    python, ready = _ENVIRONMENT / "bin" / "python", _ENVIRONMENT / f"installed-{device}"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", _ENVIRONMENT], check=True)
        runtime = "onnxruntime-gpu" if device == "cuda" else "onnxruntime"
        extras = "[cuda,cudnn]" if device == "cuda" else ""
        same = [f"{name}=={version(name)}" for name in ("numpy", "pillow")]
        install = [python, "-m", "pip", "install", "--quiet"]
        wanted = [
            "-r",
            _PEERS / "requirements.txt",
            f"{runtime}{extras}=={version(runtime)}",
            *same,
        ]
        subprocess.run([*install, *wanted], check=True)
        subprocess.run([*install, "--no-deps", "--editable", ROOT], check=True)
        ready.touch()
    return python

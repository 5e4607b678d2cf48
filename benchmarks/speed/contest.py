"""demur beside its peers over HTTP, each in turn, round after round."""

import base64
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from benchmarks.pages import ROOT
from benchmarks.serving import serve_demur, started
from benchmarks.speed.graphs import bare_backbone, plain_classifier
from benchmarks.speed.load import wrk
from benchmarks.speed.subject import Subject

DEMUR = "demur, the whole answer"
LEVELLED = "Mosec with demur's backbone and decoder"
_PEERS = Path(__file__).with_name("peers")
_ENVIRONMENT = ROOT / ".venv-peers"
_CONNECTIONS = 32


@dataclass(frozen=True)
class Contender:
    command: Sequence[str | Path]
    body: Path
    path: str = "/predict"
    env: Mapping[str, str] = field(default_factory=dict)


def contenders(subject: Subject, work: Path) -> dict[str, Contender]:
    """Each peer that can batch runs with and without it, so that it shows its best of both."""
    python = _peer_environment(subject.device)
    plain, ours, as_json = work / "plain.onnx", work / "ours.onnx", work / "image.json"
    plain.write_bytes(plain_classifier())
    ours.write_bytes(bare_backbone(subject.graph()))
    as_json.write_text(
        json.dumps({"images": [base64.b64encode(subject.jpeg.read_bytes()).decode()]})
    )
    shared = {
        "PEER_GRAPH": str(plain),
        "PEER_DEVICE": subject.device,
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
        "Mosec": (mosec, subject.jpeg),
        "LitServe": ([python, "with_litserve.py", "{port}"], as_json),
        "BentoML": ([python, "-m", "bentoml", "serve", "with_bentoml:Service", *loopback], as_json),
    }
    serve = serve_demur(subject.model, "--workers", "2", "--device", subject.device)
    levelled = {"PEER_GRAPH": str(ours), "PEER_DEMUR_SIZE": str(subject.info.preprocessing.size)}
    entries = {
        DEMUR: Contender(serve, subject.jpeg, subject.route),
        LEVELLED: Contender(mosec, subject.jpeg, env=shared | levelled | {"PEER_BATCH": "16"}),
        "FastAPI": Contender([*uvicorn, *loopback], subject.jpeg, env=shared | {"PEER_BATCH": "1"}),
    }
    for name, (command, body) in peers.items():
        entries[name] = Contender(command, body, env=shared | {"PEER_BATCH": "1"})
        entries[f"{name}, batching"] = Contender(command, body, env=shared | {"PEER_BATCH": "16"})
    return entries


def contest(
    entries: Mapping[str, Contender], *, rounds: int, seconds: int
) -> dict[str, dict[str, list[float]]]:
    """Each contender's figures, one a round."""
    results: dict[str, dict[str, list[float]]] = {name: {} for name in entries}
    for _ in range(rounds):
        for name, contender in entries.items():
            figures = _measure(contender, seconds)
            print(name, figures, flush=True)
            for figure, value in figures.items():
                results[name].setdefault(figure, []).append(round(value, 2))
    return results


def _measure(contender: Contender, seconds: int) -> dict[str, float]:
    bodies, probe = [contender.body], contender.body.read_bytes()
    with started(
        contender.command, probe=contender.path, body=probe, env=contender.env, cwd=_PEERS
    ) as server:
        url = server.url + contender.path
        wrk(url, bodies, connections=_CONNECTIONS, seconds=2)  # every worker is up and warm
        busy = wrk(url, bodies, connections=_CONNECTIONS, seconds=seconds)
        lone = wrk(url, bodies, connections=1, seconds=2)
    return {
        "per_second": (busy["requests"] - busy["refused"]) / busy["seconds"],
        "p99_ms": busy["p99_ms"],
        "lone_ms": lone["p50_ms"],
        "failed": sum(run["refused"] + run["lost"] for run in (busy, lone)),
    }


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

"""demur on pretrained backbones, against Mosec with the same network in float32."""

from dataclasses import replace
from pathlib import Path

from benchmarks.speed.contest import DEMUR, Contender, contenders, contest
from benchmarks.speed.graphs import bare_backbone
from benchmarks.speed.scaling import copy_sample, run_command
from benchmarks.speed.workload import Workload
from demur.datasets import read_dataset

SIDES = {"resnet18.a1_in1k": 224, "dinov2-small": 154}
_IMAGES = 300
# Few enough that a turn's last answers come before the next turn.
_CONNECTIONS = 8


def pretrained(images: Path, workload: Workload, work: Path, *, rounds: int) -> dict[str, object]:
    copy_sample(read_dataset(images), _IMAGES, work / "few")
    results = {}
    for backbone, side in SIDES.items():
        options = ["--backbone", backbone, "--freeze", "--size", str(side), "--risk", "0.1"]
        run_command("train", [work / "few", "--out", work / backbone, *options])
        served = replace(workload, model=str(work / backbone))
        figures = contest(
            _entries(served, work), rounds=rounds, seconds=5, connections=_CONNECTIONS
        )
        results[backbone] = {"precision": served.info.precision, "contest": figures}
    return results


def _entries(workload: Workload, work: Path) -> dict[str, Contender]:
    usual = contenders(workload, work)
    graph, mosec = work / "float32.onnx", usual["Mosec"]
    graph.write_bytes(bare_backbone(workload.graph("float32")))
    same = {"PEER_GRAPH": str(graph), "PEER_SIZE": str(workload.info.preprocessing.size)}
    return {
        DEMUR: usual[DEMUR],
        "Mosec": replace(mosec, env=mosec.env | same),
        "Mosec, batching": replace(mosec, env=mosec.env | same | {"PEER_BATCH": "4"}),
    }

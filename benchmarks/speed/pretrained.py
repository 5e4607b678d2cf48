"""demur on pretrained backbones, against Mosec with the whole backbone in float32."""

from dataclasses import replace
from pathlib import Path

from benchmarks.speed.contest import DEMUR, Contender, contenders, contest
from benchmarks.speed.graphs import bare_backbone
from benchmarks.speed.scaling import copy_sample, run_command
from benchmarks.speed.workload import Workload
from demur.bundle.store import read_bundle
from demur.datasets import read_dataset

_IMAGES = 300
# Few enough that a turn's last answers come before the next turn.
_CONNECTIONS = 8
_RESNET = ["--backbone", "resnet18.a1_in1k", "--size", "224"]
_DINOV2 = ["--backbone", "dinov2-small", "--size", "154"]


def pretrained(
    images: Path, steel: Path, workload: Workload, work: Path, *, rounds: int
) -> dict[str, object]:
    def trained(name: str, data: Path, *options: str) -> Workload:
        run_command("train", [data, "--out", work / name, "--freeze", "--risk", "0.1", *options])
        return replace(workload, model=str(work / name))

    copy_sample(read_dataset(images), _IMAGES, few := work / "few")
    resnet = trained("resnet", few, *_RESNET, "--depth", "5", "--pooling", "centre")
    whole = trained("dinov2", few, *_DINOV2, "--depth", "12", "--pooling", "centre")
    cut = trained("steel", steel, *_DINOV2, "--augment", "flips")
    cut = replace(cut, jpeg=Path(str(read_dataset(steel)[0].image)).resolve())
    results = {}
    for name, ours, theirs in (
        ("ResNet-18", resnet, resnet),
        ("DINOv2-small", whole, whole),
        ("DINOv2-small on `steel`", cut, whole),
    ):
        entries = _entries(ours, theirs.graph("float32"), work)
        results[name] = {
            "size": ours.info.preprocessing.size,
            "depth": read_bundle(Path(ours.model)).manifest.provenance["training"]["depth"],
            "precision": ours.info.precision,
            "contest": contest(
                entries, rounds=rounds, seconds=5, connections=_CONNECTIONS, lone=False
            ),
        }
    return results


def _entries(workload: Workload, peer_graph: bytes, work: Path) -> dict[str, Contender]:
    usual = contenders(workload, work)
    graph, mosec = work / "float32.onnx", usual["Mosec"]
    graph.write_bytes(bare_backbone(peer_graph))
    same = {"PEER_GRAPH": str(graph), "PEER_SIZE": str(workload.info.preprocessing.size)}
    return {
        DEMUR: usual[DEMUR],
        "Mosec": replace(mosec, env=mosec.env | same),
        "Mosec, batching": replace(mosec, env=mosec.env | same | {"PEER_BATCH": "4"}),
    }

"""Exports a pretrained backbone apart from the heads, so that its results can be reused."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
from torch import Tensor, nn

from demur.heads.builder import Builder
from demur.progress import Progress
from demur.runtimes import Runtime, open_runtime
from demur.schema.arrays import Outputs, Pixels, Vectors
from demur.schema.manifest import Precision
from demur_training.export.graphs import export_onnx
from demur_training.export.quantise_pretrained import quantise_pretrained
from demur_training.model.backbones import SUMMARY, Backbone, Summariser
from demur_training.model.feature_cache import FeatureCache
from demur_training.model.frozen import freeze
from demur_training.model.summaries import ExportedBackbone, Reader

# int8's typical error in a feature, over that feature's spread. Past it, heads would learn noise.
_MAX_NOISE = 0.4
# A larger batch is no faster on a CPU, and ONNX Runtime keeps all the memory that it takes.
_BATCH = 8


def export_backbone(
    backbone: Backbone, samples: Pixels, *, cache: Path | None, progress: Progress
) -> ExportedBackbone:
    """Half of the `samples` set int8's ranges, and the others show how well it holds."""
    freeze(backbone.cpu())
    with progress.steps("Exporting the backbone", 2) as advance:
        graphs: dict[Precision, bytes] = {"float32": export_onnx(Summariser(backbone), samples[:3])}
        advance(1)
        graphs["int8"] = quantise_pretrained(graphs["float32"], samples[::2])
    readers: dict[Precision, Reader] = {}
    for precision, graph in graphs.items():
        read = partial(_summarise, open_runtime(graph, device="cpu"))
        readers[precision] = FeatureCache.of(graph, read, cache) if cache else read
    exact, rounded = (read(samples[1::2]) for read in readers.values())
    if np.median(np.abs(rounded - exact).mean(axis=0) / (exact.std(axis=0) + 1e-6)) > _MAX_NOISE:
        progress.note("This backbone does not survive int8, so the bundle has only float32.")
        del graphs["int8"], readers["int8"]
    return ExportedBackbone(backbone, graphs, readers)


def _summarise(runtime: Runtime, pixels: Pixels) -> Vectors:
    batches = np.split(pixels, range(_BATCH, len(pixels), _BATCH))
    return np.concatenate([runtime.run(batch)[SUMMARY].copy() for batch in batches])


def join(backbone: bytes, heads: bytes) -> bytes:
    """One graph, in which `heads` read the backbone's summary."""
    model, tail = onnx.load_from_string(backbone), onnx.load_from_string(heads)
    build = Builder(model, "join")
    build.include(onnx.compose.add_prefix(tail, "heads/").graph, feed=SUMMARY)
    for output in tail.graph.output:
        build.op("Identity", f"heads/{output.name}", name=output.name)
    model.graph.ClearField("output")
    model.graph.output.extend(tail.graph.output)
    return bytes(model.SerializeToString())


class WholeNetwork(Summariser):
    """What `join` builds, in torch."""

    def __init__(self, backbone: Backbone, heads: nn.Module) -> None:
        super().__init__(backbone)
        self.heads = heads

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = self.heads(super().forward(pixels)[SUMMARY])
        return outputs


@dataclass
class TwoStepRuntime:
    """Computes a joined graph in its two parts, of which the first may be cached."""

    read: Reader
    heads: Runtime
    device: str = "cpu"

    def run(self, pixels: Pixels) -> Outputs:
        return self.heads.run(self.read(pixels))  # type: ignore[arg-type]

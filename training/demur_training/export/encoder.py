"""A trained network as an encoder, with its learned heads."""

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import COLOUR, LAYER, Encoder
from demur.encoders.graphs import Shortcut, add_prefix, part
from demur.heads.builder import Builder
from demur.schema.manifest import Precision
from demur_training.export.backbone import ExportedBackbone
from demur_training.export.graphs import trace_onnx
from demur_training.export.quantise import quantise
from demur_training.methods.base import Tensors
from demur_training.methods.network import Network
from demur_training.model.backbones import SmallCnn
from demur_training.model.summaries import SUMMARY, Summaries, torch_reader


def export_encoder(
    network: Network, backbone: ExportedBackbone | None, train: LabelledImages, device: torch.device
) -> Encoder:
    """Put the network behind the graphs of its `backbone`. Without those, it is traced whole."""
    trunk, samples = network.trunk, train.pixels(slice(None, None, 1 + len(train) // 256))
    graphs: dict[Precision, onnx.ModelProto]
    if backbone:
        readers = backbone.readers
        summaries = readers["float32"](samples[:2])
        heads = trace_onnx(OnSummaries(network), summaries)
        graphs = {precision: _join(graph, heads) for precision, graph in backbone.graphs.items()}
    else:
        assert trunk.backbone
        readers = {"float32": torch_reader(trunk.backbone, device)} if device.type == "cuda" else {}
        graphs = {"float32": (whole := onnx.load_from_string(trace_onnx(network, samples[:2])))}
        if isinstance(trunk.backbone, SmallCnn) and (
            small := quantise(whole, trunk.backbone, samples)
        ):
            graphs["int8"] = small

    def shortcut(precision: Precision) -> Shortcut:
        names = [*(f"{LAYER}{depth}" for depth in range(len(trunk.widths))), COLOUR]
        read, ends = readers[precision], np.cumsum(trunk.widths)
        return Shortcut(
            lambda pixels: dict(zip(names, np.hsplit(read(pixels), ends), strict=True)),
            device.type if precision == "float32" else "cpu",
        )

    return Encoder(graphs, shortcuts={precision: shortcut(precision) for precision in readers})


class OnSummaries(nn.Module):
    """A trace takes only plain tensors."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(self, values: Tensor) -> Tensors:
        outputs: Tensors = self.network(Summaries(values))
        return outputs


def _join(backbone: bytes, heads: bytes) -> onnx.ModelProto:
    model, tail = onnx.load_from_string(backbone), onnx.load_from_string(heads).graph
    outputs = [each.name for each in tail.output]
    add_prefix(tail, "learned/", keep=outputs)
    Builder(model, "join").op("Identity", SUMMARY, name=tail.input[0].name)
    checks = [each.name for each in model.graph.output if each.name != SUMMARY]
    return part(model, outputs + checks, then=tail)

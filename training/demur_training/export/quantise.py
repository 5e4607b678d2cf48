"""An int8 copy of the exported graph, for CPUs. Only the built-in backbone is quantised.

It is rewritten here, not by ONNX Runtime's quantiser, so that pixels enter the first convolution
as they are and each stage's channel means are summed exactly, in integers. Weights keep to
7 bits: without VNNI, x86 sums pairs of 8-bit products in 16 bits, and CPUs would disagree.
"""

import copy
from typing import Any

import numpy as np
import onnx
import onnx.utils
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from demur.datasets.labelled import LabelledImages
from demur.runtimes.base import INPUT_NAME
from demur_training.model.backbones import SmallCnn
from demur_training.model.trunk import Trunk

_WEIGHT_LIMIT = 63


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"int8_value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


@torch.no_grad()
def int8_twin(trunk: Trunk, train: LabelledImages) -> Trunk | None:
    """A float copy with int8's weights and limits. None if the trunk is never quantised."""
    if not isinstance(trunk.backbone, SmallCnn) or trunk.channel_dropout:
        return None
    twin = copy.deepcopy(trunk)
    pixels = torch.tensor(train.pixels(slice(None, None, 1 + len(train) // 256)))
    activations = ((pixels.to(twin.mean) - twin.mean) / twin.std).permute(0, 3, 1, 2)
    for block in _blocks(twin):
        activations = block(activations)
        convolution, norm = block[0], block[1]
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        fused = fuse_conv_bn_eval(convolution, norm)
        steps = _weight_steps(fused.weight)
        fused.weight.copy_((fused.weight / steps).round() * steps)
        # The images' largest values vary far more than their typical ones, so the rare peak goes.
        ceiling = max(activations.amax(dim=(1, 2, 3)).quantile(0.99).item(), 1e-6)
        block[0], block[1] = fused, nn.Hardtanh(0, ceiling)
        del block[2]
    return twin


def quantise(graph: bytes, trunk: Trunk, train: LabelledImages) -> bytes | None:
    """`train` sets the activations' ranges. None if a head reads more than channel means."""
    if (twin := int8_twin(trunk, train)) is None:
        return None
    model = onnx.load_from_string(graph)
    nodes = list(model.graph.node)
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    if len(convolutions) != len(_blocks(twin)):
        return None
    # Each channel mean in the float graph, by the depth of the convolution that feeds it.
    means: dict[int, str] = {}
    depth_of = {node.output[0]: depth for depth, node in enumerate(convolutions)}
    for node in nodes:
        if node.input and node.input[0] in depth_of:
            if node.op_type == "ReduceMean":
                means[depth_of[node.input[0]]] = node.output[0]
            elif node.op_type != "Conv":
                depth_of[node.output[0]] = depth_of[node.input[0]]

    builder = _int8_backbone(twin, train.store.shape[1], means)
    kept = [node for node in nodes if node.output[0] not in means.values()]
    model.graph.ClearField("node")
    model.graph.node.extend([*builder.nodes, *kept])
    model.graph.initializer.extend(builder.constants)
    outputs = [output.name for output in model.graph.output]
    return bytes(
        onnx.utils.Extractor(model).extract_model([INPUT_NAME], outputs).SerializeToString()
    )


def _weight_steps(weights: Tensor) -> Tensor:
    return weights.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-6) / _WEIGHT_LIMIT


def _blocks(trunk: Trunk) -> list[nn.Sequential]:
    """Each convolution with the layers that follow it."""
    sequences = [each for each in trunk.backbone.modules() if isinstance(each, nn.Sequential)]
    return [each for each in sequences if isinstance(each[0], nn.Conv2d)]


def _int8_backbone(trunk: Trunk, side: int, means: dict[int, str]) -> _Builder:
    builder = _Builder()
    value = builder.add("Transpose", INPUT_NAME, perm=[0, 3, 1, 2])
    scale, zero = np.float32(1 / trunk.std.item()), np.uint8(round(trunk.mean.item()))
    for depth, (convolution, activation) in enumerate(_blocks(trunk)):
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(activation, nn.Hardtanh)
        assert convolution.bias is not None
        weights, bias = convolution.weight.detach(), convolution.bias.detach().numpy()
        steps = _weight_steps(weights)
        rounded, weight_scale = (weights / steps).round().char().numpy(), steps.flatten().numpy()
        # With a zero point of 0, the output's own clamp is the ReLU.
        next_scale, next_zero = np.float32(activation.max_val / 255), np.uint8(0)
        value = builder.add(
            "QLinearConv",
            *(value, scale, zero),
            *(rounded, weight_scale, np.zeros(len(weights), np.int8)),
            *(next_scale, next_zero),
            np.rint(bias / (scale * weight_scale)).astype(np.int32),
            strides=list(convolution.stride),
            pads=[1] * 4,
        )
        scale, zero = next_scale, next_zero
        side = -(-side // convolution.stride[0])
        if depth in means:
            _add_channel_means(builder, value, (side * side, len(bias)), scale, output=means[depth])
    return builder


def _add_channel_means(
    builder: _Builder, value: str, shape: tuple[int, int], scale: np.float32, *, output: str
) -> None:
    area, channels = shape
    last = builder.add("Transpose", value, perm=[0, 2, 3, 1])
    rows = builder.add("Reshape", last, [-1, area, channels])
    sums = builder.add("MatMulInteger", np.ones(area, np.uint8), rows)
    floats = builder.add("Cast", sums, to=TensorProto.FLOAT)
    builder.add("Mul", floats, scale / np.float32(area), output=output)

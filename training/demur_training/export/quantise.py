"""An int8 copy of the exported graph, for the built-in backbone on CPUs.

It is rewritten here, not by ONNX Runtime's quantiser, so that pixels enter the first convolution
as they are and each stage's channel means are summed exactly, in integers.
"""

import numpy as np
import onnx
import onnx.utils
from torch import nn

from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Ints
from demur_training.model.int8_twin import blocks, weight_steps
from demur_training.model.trunk import Trunk


def quantise(graph: bytes, twin: Trunk, *, shape: tuple[int, int]) -> bytes | None:
    """Put `twin`'s backbone into `graph` as int8. None if a head reads more than channel means."""
    model = onnx.load_from_string(graph)
    nodes = list(model.graph.node)
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    if len(convolutions) != len(blocks(twin)):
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

    model.graph.ClearField("node")
    _add_backbone(Builder(model, "int8"), twin, np.array(shape), means)
    model.graph.node.extend(node for node in nodes if node.output[0] not in means.values())
    outputs = [output.name for output in model.graph.output]
    return bytes(
        onnx.utils.Extractor(model).extract_model([INPUT_NAME], outputs).SerializeToString()
    )


def _add_backbone(build: Builder, trunk: Trunk, shape: Ints, means: dict[int, str]) -> None:
    value = build.op("Transpose", INPUT_NAME, perm=[0, 3, 1, 2])
    backbone = trunk.backbone
    scale, zero = np.float32(1 / backbone.std.item()), np.uint8(round(backbone.mean.item()))
    for depth, (convolution, activation) in enumerate(blocks(trunk)):
        assert isinstance(convolution, nn.Conv2d)
        assert isinstance(activation, nn.Hardtanh)
        assert convolution.bias is not None
        weights, bias = convolution.weight.detach(), convolution.bias.detach().numpy()
        steps = weight_steps(weights)
        rounded, weight_scale = (weights / steps).round().char().numpy(), steps.flatten().numpy()
        # With a zero point of 0, the output's own clamp is the ReLU.
        next_scale, next_zero = np.float32(activation.max_val / 255), np.uint8(0)
        value = build.op(
            "QLinearConv",
            *(value, scale, zero),
            *(rounded, weight_scale, np.zeros(len(weights), np.int8)),
            *(next_scale, next_zero),
            np.rint(bias / (scale * weight_scale)).astype(np.int32),
            strides=list(convolution.stride),
            pads=[1] * 4,
        )
        scale, zero = next_scale, next_zero
        shape = -(-shape // convolution.stride[0])
        area = int(shape.prod())
        if depth in means:
            channels_last = build.op("Transpose", value, perm=[0, 2, 3, 1])
            rows = build.op("Reshape", channels_last, [-1, area, len(bias)])
            sums = build.op("MatMulInteger", np.ones(area, np.uint8), rows)
            floats = build.op("Cast", sums, to=onnx.TensorProto.FLOAT)
            build.op("Mul", floats, scale / area, name=means[depth])

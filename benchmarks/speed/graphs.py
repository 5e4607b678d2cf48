"""The graphs that demur is measured against."""

import numpy as np
import onnx
import onnx.utils
from onnx import TensorProto, helper, numpy_helper

PLAIN_SIZE = 64
_LAYERS = ((32, 2), (64, 2), (64, 1), (128, 2), (128, 1), (192, 2))  # width and stride


def plain_classifier(classes: int = 8) -> bytes:
    """Six 3x3 convolutions with batch norm folded in: 0.5 million weights, float32, 64 px.

    The weights are random, which changes no timing.
    """
    rng, nodes, weights = np.random.default_rng(0), [], []

    def weight(*shape: int) -> str:
        values = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"weight{len(weights)}"))
        return weights[-1].name

    def add(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    value, channels = "pixels", 3
    for width, stride in _LAYERS:
        kernel, bias = weight(width, channels, 3, 3), weight(width)
        value = add("Relu", add("Conv", value, kernel, bias, strides=[stride] * 2, pads=[1] * 4))
        channels = width
    pooled = add("Flatten", add("GlobalAveragePool", value))
    logits = add("Gemm", pooled, weight(classes, channels), weight(classes), transB=1)
    graph = helper.make_graph(
        nodes,
        "plain",
        [
            helper.make_tensor_value_info(
                "pixels", TensorProto.FLOAT, ["n", 3, PLAIN_SIZE, PLAIN_SIZE]
            )
        ],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["n", classes])],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


def bare_backbone(graph: bytes) -> bytes:
    """A bundle's graph with only its plain classifier on it."""
    extractor = onnx.utils.Extractor(onnx.load_from_string(graph))
    return extractor.extract_model(["pixels"], ["logits"]).SerializeToString()

"""Turns a network's dense layers into int8 products, as for a transformer.

Each pass over a tensor costs time, so the scales and biases around a product are folded into it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from demur.encoders.graphs import Session, makers, part
from demur.heads.builder import Builder
from demur.schema.arrays import Pixels, Vectors
from demur_training.export.quantise import WEIGHT_LIMIT
from demur_training.export.ranges import Range, channel_ranges
from demur_training.export.same_bits import add_in_fixed_order, show_unrounded

# How much of the inputs' unevenness moves into the weights (SmoothQuant, Xiao and others, 2023).
_SMOOTHING = 0.75
# ONNX Runtime's own operators. No standard one has a product and its bias in one pass.
_FUSED = "com.microsoft"


@dataclass(frozen=True)
class _Layer:
    """`result` is `value @ weights + bias`."""

    value: str
    weights: Vectors
    bias: Vectors
    result: str
    factors: Sequence[TensorProto]
    """The scale and bias of the layer norm that makes `value`, if that serves only this layer."""


def dense_layers(model: ModelProto, arrays: Mapping[str, Vectors]) -> list[NodeProto]:
    return [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in arrays]


def quantise_dense(model: ModelProto, arrays: Mapping[str, Vectors], samples: Pixels) -> bytes:
    nodes, layers = list(model.graph.node), _fold(model, arrays)
    inputs = sorted({layer.value for layer in layers.values()})
    ranges = channel_ranges(model, inputs, samples, axis=-1)
    reshaped = [node.input[0] for node in nodes if node.op_type in ("Conv", "Softmax")]
    first = Session(part(model, inputs + reshaped)).run(samples[:1])
    shapes = {name: each.shape for name, each in first.items()}
    model.graph.ClearField("node")
    model.opset_import.append(helper.make_opsetid(_FUSED, 1))
    # Layers of one shape follow the same kernels, so the first of each speaks for all.
    build, first_of_shape = Builder(model, "int8"), dict[object, tuple[str, tuple[int, ...]]]()
    for node in nodes:
        if layer := layers.get(node.output[0]):
            evened, shape = _add_layer(build, layer, ranges[layer.value]), shapes[layer.value]
            first_of_shape.setdefault((layer.weights.shape, shape), (evened, shape))
        else:  # Those that a layer has taken in feed nothing any more, and `part` drops them.
            add_in_fixed_order(build, node, arrays, shapes.get(next(iter(node.input), ""), ()))
    show_unrounded(build, dict(first_of_shape.values()))
    return bytes(part(model, [each.name for each in model.graph.output]).SerializeToString())


def _fold(model: ModelProto, arrays: Mapping[str, Vectors]) -> dict[str, _Layer]:
    """Each dense layer with the constant sums and factors that follow it, by its result."""
    made_by, readers, layers = makers(model.graph), defaultdict(list), {}
    for node in model.graph.node:
        for name in node.input if node.op_type != "Shape" else ():
            readers[name].append(node)
    stored = {each.name: each for each in model.graph.initializer}
    for node in dense_layers(model, arrays):
        value, weights, result = node.input[0], arrays[node.input[1]], node.output[0]
        bias = np.zeros(weights.shape[1], np.float32)
        while len(readers[result]) == 1 and (after := readers[result][0]).op_type in ("Add", "Mul"):
            constants = [arrays[name] for name in after.input if name in arrays]
            if [each.shape for each in constants] != [bias.shape]:
                break
            if after.op_type == "Add":
                bias = bias + constants[0]
            else:
                weights, bias = weights * constants[0], bias * constants[0]
            result = after.output[0]
        is_own_norm = made_by[value].op_type == "LayerNormalization" and len(readers[value]) == 1
        names = made_by[value].input[1:] if is_own_norm else []
        if not all(name in stored and len(readers[name]) == 1 for name in names):
            names = []
        layers[result] = _Layer(value, weights, bias, result, [stored[name] for name in names])
    return layers


def _add_layer(build: Builder, layer: _Layer, seen: Range) -> str:
    """Returns the tensor that it rounds.

    A few channels of a transformer are far larger than the rest, so they are evened first.
    """
    reach = np.maximum(np.abs(seen.low), np.abs(seen.high))
    reach = np.maximum(reach, np.median(reach) / 2) + 1e-9
    columns = np.abs(layer.weights).max(axis=0) + 1e-30
    pull = (np.abs(layer.weights) / columns).max(axis=1) + 1e-9
    scale = reach**_SMOOTHING / pull ** (1 - _SMOOTHING)
    for each in layer.factors:
        each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each) / scale, each.name))
    evened = layer.value if layer.factors else build.op("Mul", layer.value, 1 / scale)
    low, high = min((seen.low / scale).min(), 0), max((seen.high / scale).max(), 1e-9)
    step = np.float32((high - low) / 255)
    zero = np.uint8(round(-low / step))
    weights = layer.weights * scale[:, None]
    weight_steps = np.abs(weights).max(axis=0) / WEIGHT_LIMIT + 1e-20
    rounded = np.rint(weights / weight_steps)
    # Heads read means, in which noise averages out and the shift from rounded weights does not.
    bias = layer.bias - (seen.mean / scale) @ (rounded * weight_steps - weights)
    build.op(
        "MatMulIntegerToFloat",
        *(build.op("QuantizeLinear", evened, step, zero), rounded.astype(np.int8)),
        *(step, weight_steps, zero, "", bias),
        name=layer.result,
        domain=_FUSED,
    )
    return evened

"""Makes a model an encoder, by taps: outputs with the channel means of some inner layers."""

import math
import re
from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from demur.bundle.probes import disagreement
from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import LAYER, LOGITS
from demur.encoders.graphs import add_prefix, makers, part, reads, trace_back
from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Outputs
from demur.schema.errors import InferenceError, ModelError, UsageError
from demur.wrapping.probing import ProbeSession

# Wider features are averaged in runs of neighbours: a covariance grows with the square.
MAX_WIDTH = 2048
# Each has quantised and fused forms, such as QLinearConv, MatMulInteger and MatMulNBits.
_WEIGHTED = re.compile("Conv|Gemm|MatMul|Einsum|Classifier|TreeEnsemble")
_ROUNDING = ("DynamicQuantizeLinear", "QuantizeLinear")
_EARLY_DEPTHS = (0, 0.25, 0.5, 0.75)


def tap(model: ModelProto, data: LabelledImages, *, features: str | None = None) -> ModelProto:
    """Add taps to a graph from pixels to logits, and make it take any batch.

    `features` is the tensor for the last tap. Without one, it is looked for.
    """
    sample = data.pixels(slice(None, None, max(len(data) // 5, 1)))
    tensors = {f"{LAYER}{i}": each for i, each in enumerate(_choose_tensors(model.graph, features))}
    found = ProbeSession(model, list(tensors.values())).run(sample[:1])
    build = Builder(model, "taps")
    for name, tensor in tensors.items():
        _pool(build, name, tensor, found[tensor].shape, image=sample.shape[1:3])

    session = ProbeSession(model)
    singly = session.run_singly(sample)
    if not all(np.isfinite(values).all() for values in singly.values()):
        raise InferenceError("The model returns NaN or infinity. Check --mean and --std.")
    try:
        together = session.run(sample)
    except ModelError:
        together = {}
    unsound = {name for name in singly if disagreement(together, {name: singly[name]})}
    # Its steps come from the whole batch, so an answer would depend on the other images.
    is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
    if unsound <= set(list(tensors)[:-1]) and not is_dynamic:
        # Inside attention the batch is often not the first axis. Such a tap is left out.
        return part(model, [name for name in singly if name not in unsound])
    if fault := disagreement(session.run_singly(sample), singly):
        raise ModelError(
            f"The model gives two answers for one image ({fault}). Export it in eval mode."
        )
    return _one_at_a_time(model, singly, image=sample.shape[1:3])


def _choose_tensors(graph: GraphProto, features: str | None) -> list[str]:
    """The tensors to tap: inputs of the layers with weights, from the second to the last."""
    from_image = {INPUT_NAME}
    for node in graph.node:
        if reads(node) & from_image:
            from_image.update(node.output)
    if features and features not in from_image:
        raise UsageError("--features names a constant. Name a tensor that depends on the image.")
    # The product that mixes the channels of the raw pixels is ours, not a layer of the model.
    raw = {node.output[0] for node in graph.node if INPUT_NAME in node.input}
    needed, inputs, made_by = {LOGITS}, [], makers(graph)
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= reads(node)
            varying = [name for name in node.input[:2] if name in from_image and name not in raw]
            if _WEIGHTED.search(node.op_type) and len(varying) == 1:
                inputs.append(trace_back(made_by, varying[0], _ROUNDING)[-1])
    inputs = list(dict.fromkeys(reversed(inputs)))
    if not (features or inputs):
        return []
    features = features or inputs[-1]
    between = [name for name in inputs[1:-1] if name != features]
    early = dict.fromkeys(between[int(depth * len(between))] for depth in _EARLY_DEPTHS if between)
    return [*early, features]


def is_feature_map(shape: Sequence[int], *, image: Sequence[int]) -> bool:
    """Whether the shape ends in the image's sides, scaled down. Others end in their channels.

    >>> shapes = [(1, 64, 5, 7), (1, 5, 7, 64), (1, 50, 384)]
    >>> [is_feature_map(shape, image=(140, 200)) for shape in shapes]
    [True, False, False]
    """
    return len(shape) == 4 and abs(shape[2] * image[1] - shape[3] * image[0]) < max(image)


def _pool(
    build: Builder, name: str, tensor: str, shape: Sequence[int], *, image: Sequence[int]
) -> None:
    """Output the mean of each channel. `shape` is the tensor's for a batch of one."""
    value = build.op("Cast", tensor, to=TensorProto.FLOAT)
    if is_feature_map(shape, image=image):
        width = shape[1]
        value = build.op("Reshape", value, [-1, width, math.prod(shape) // width])
        value = build.reduce("ReduceMean", value, 2)
    else:
        width = next((side for side in reversed(shape) if side > 1), 1)
        value = build.op("Reshape", value, [-1, math.prod(shape) // width, width])
        value = build.reduce("ReduceMean", value, 1)
    if (run := math.ceil(width / MAX_WIDTH)) > 1:
        value = build.op("Reshape", value, [-1, 1, width])
        value = build.op("AveragePool", value, kernel_shape=[run], strides=[run])
    build.output(name, value, [width // run])


def _one_at_a_time(model: ModelProto, outputs: Outputs, *, image: Sequence[int]) -> ModelProto:
    """A graph that runs `model` on each image of its batch in turn. `outputs` give the shapes."""
    body = model.graph
    shapes = {each.name: outputs[each.name].shape[1:] for each in body.output}
    add_prefix(body, "each/")
    for each in (*body.input, *body.output):
        each.type.tensor_type.shape.dim[0].dim_value = 1
    build = Builder.blank(model, shape=image, scope="scan")
    images = build.op("Reshape", INPUT_NAME, [-1, 1, *image, 3])
    stacks = [f"stacked/{name}" for name in shapes]
    build.graph.node.append(
        helper.make_node("Scan", [images], stacks, body=body, num_scan_inputs=1)
    )
    for (name, shape), stack in zip(shapes.items(), stacks, strict=True):
        build.output(name, stack, shape)
    return build.model

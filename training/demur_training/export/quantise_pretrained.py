"""An int8 copy of a pretrained backbone's graph.

Every range is fixed here. Ranges measured at run time would make an image's answer depend on
the others in its batch.
"""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from demur.encoders.graphs import Session, part
from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels, Vectors
from demur_training.export.quantise import WEIGHT_LIMIT
from demur_training.export.same_bits import add_in_fixed_order, show_unrounded

# How much of the inputs' unevenness moves into the weights (SmoothQuant, Xiao and others, 2023).
_SMOOTHING = 0.75
# The largest weight under ONNX Runtime's `reduce_range`, which CPUs without VNNI need.
_REDUCED_RANGE = 64


def quantise_pretrained(graph: bytes, samples: Pixels) -> bytes:
    """Quantise the dense layers or the convolutions, whichever hold most of the weights."""
    model = onnx.load_from_string(graph)
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    dense = {
        node.output[0]: arrays[node.input[1]]
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in arrays
    }
    if 2 * sum(each.size for each in dense.values()) < sum(each.size for each in arrays.values()):
        _offset_rounding(model, arrays, samples)
        return _quantise_convolutions(model, samples)
    nodes = list(model.graph.node)
    inputs = sorted({node.input[0] for node in nodes if node.output[0] in dense})
    ranges = _channel_ranges(model, inputs, samples, axis=-1)
    convolved = [node.input[0] for node in nodes if node.op_type == "Conv"]
    shapes = {
        k: v.shape for k, v in Session(part(model, inputs + convolved)).run(samples[:1]).items()
    }
    model.graph.ClearField("node")
    # Layers of one shape follow the same kernels, so the first of each speaks for all.
    build, first_of_shape = Builder(model, "int8"), dict[object, str]()
    for node in nodes:
        value = next(iter(node.input), "")
        if (weights := dense.get(node.output[0])) is None:
            add_in_fixed_order(build, node, arrays, shapes.get(value, ()))
        else:
            _add_dense(build, value, weights, ranges[value], name=node.output[0])
            first_of_shape.setdefault((weights.shape, shapes[value]), value)
    show_unrounded(build, {value: shapes[value] for value in first_of_shape.values()})
    return bytes(part(model, [each.name for each in model.graph.output]).SerializeToString())


def _channel_ranges(
    model: ModelProto, names: list[str], samples: Pixels, *, axis: int
) -> dict[str, Vectors]:
    """The least, greatest and mean value of each channel of the tensors `names`."""
    runtime, seen = Session(part(model, names)), []
    for image in samples:
        outputs = runtime.run(image[None])
        maps = [outputs[name].swapaxes(axis, -1) for name in names]
        tables = [each.reshape(-1, each.shape[-1]) for each in maps]
        seen.append([[each.min(axis=0), each.max(axis=0), each.mean(axis=0)] for each in tables])
    return {
        name: np.stack([each[:, 0].min(axis=0), each[:, 1].max(axis=0), each[:, 2].mean(axis=0)])
        for name, each in zip(names, map(np.array, zip(*seen, strict=True)), strict=True)
    }


def _add_dense(build: Builder, value: str, weights: Vectors, ranges: Vectors, *, name: str) -> None:
    """A few channels of a transformer are far larger than the rest, so they are evened first."""
    reach = np.abs(ranges).max(axis=0)
    reach = np.maximum(reach, np.median(reach) / 2) + 1e-9
    scale = reach**_SMOOTHING / (np.abs(weights).max(axis=1) + 1e-9) ** (1 - _SMOOTHING)
    weights, (low, high, mean) = weights * scale[:, None], ranges / scale
    low, high = min(low.min(), 0), max(high.max(), 1e-9)
    step = np.float32((high - low) / 255)
    zero = np.uint8(round(-low / step))
    weight_steps = np.abs(weights).max(axis=0) / WEIGHT_LIMIT + 1e-12
    rounded = np.rint(weights / weight_steps)
    # Rounded the other way, some weights cancel the shift that rounding gives the mean output.
    _cancel_shift(rounded, weights / weight_steps, mean)
    small = build.op("QuantizeLinear", build.op("Mul", value, 1 / scale), step, zero)
    zeros = np.zeros(len(weight_steps), np.int8)
    build.op(
        "MatMul",
        build.op("DequantizeLinear", small, step, zero),
        build.op("DequantizeLinear", rounded.astype(np.int8), weight_steps, zeros, axis=1),
        name=name,
    )


def _cancel_shift(rounded: Vectors, exact: Vectors, mean: Vectors) -> None:
    """Round the rows again, largest mean first, each making up for what shift is left."""
    shift = mean @ (rounded - exact)
    for row in np.argsort(-np.abs(mean))[: len(mean) // 4]:
        wanted = rounded[row] - shift / (mean[row] or 1)
        moved = np.clip(np.rint(wanted), np.floor(exact[row]), np.ceil(exact[row]))
        moved = moved.clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
        shift += mean[row] * (moved - rounded[row])
        rounded[row] = moved


def _offset_rounding(model: ModelProto, arrays: dict[str, Vectors], samples: Pixels) -> None:
    """Take out of each convolution's bias the shift that rounding its weights will cause.

    Heads read channel means, in which noise averages out and such a shift does not.
    """
    stored = {each.name: each for each in model.graph.initializer}
    convolutions = [
        node.input
        for node in model.graph.node
        if node.op_type == "Conv" and sum(name in stored for name in node.input) == 2
    ]
    inputs = sorted({value for value, _, _ in convolutions})
    ranges = _channel_ranges(model, inputs, samples, axis=1)
    for value, kernel, bias in convolutions:
        weights = arrays[kernel].reshape(*arrays[kernel].shape[:2], -1)
        steps = np.abs(weights).max(axis=(1, 2), keepdims=True) / _REDUCED_RANGE + 1e-12
        errors = (np.rint(weights / steps) * steps - weights).sum(axis=2)
        groups = ranges[value][2].reshape(-1, weights.shape[1])
        shift = (errors * groups.repeat(len(weights) // len(groups), axis=0)).sum(axis=1)
        stored[bias].CopyFrom(numpy_helper.from_array(arrays[bias] - shift, bias))


def _quantise_convolutions(model: ModelProto, samples: Pixels) -> bytes:
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = iter([{INPUT_NAME: image[None]} for image in samples])

        def get_next(self) -> dict[str, Pixels] | None:
            return next(self.feeds, None)

    with TemporaryDirectory() as folder:
        file = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # It advises steps that a traced graph does not need.
        try:
            quantization.quantize_static(
                model,
                file,
                Samples(),
                op_types_to_quantize=["Conv", "Add", "Relu", "Clip", "MaxPool"],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return file.read_bytes()

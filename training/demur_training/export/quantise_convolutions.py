"""Turns a network's convolutions into int8 ones, with ONNX Runtime's quantiser."""

import logging
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from onnx import ModelProto, numpy_helper

from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Pixels, Vectors
from demur_training.export.ranges import channel_ranges

# The largest weight under ONNX Runtime's `reduce_range`, which CPUs without VNNI need.
_REDUCED_RANGE = 64


def quantise_convolutions(
    model: ModelProto, arrays: Mapping[str, Vectors], samples: Pixels
) -> bytes:
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = iter([{INPUT_NAME: image[None]} for image in samples])

        def get_next(self) -> dict[str, Pixels] | None:
            return next(self.feeds, None)

    _offset_rounding(model, arrays, samples)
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


def _offset_rounding(model: ModelProto, arrays: Mapping[str, Vectors], samples: Pixels) -> None:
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
    ranges = channel_ranges(model, inputs, samples, axis=1)
    for value, kernel, bias in convolutions:
        weights = arrays[kernel].reshape(*arrays[kernel].shape[:2], -1)
        steps = np.abs(weights).max(axis=(1, 2), keepdims=True) / _REDUCED_RANGE + 1e-12
        errors = (np.rint(weights / steps) * steps - weights).sum(axis=2)
        groups = ranges[value].mean.reshape(-1, weights.shape[1])
        shift = (errors * groups.repeat(len(weights) // len(groups), axis=0)).sum(axis=1)
        stored[bias].CopyFrom(numpy_helper.from_array(arrays[bias] - shift, bias))

"""Feeds a bundle's pixels to an ONNX model, in the shape and the type of its input."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from demur.heads.builder import Builder
from demur.runtimes.base import INPUT_NAME
from demur.schema.errors import ModelError, UsageError
from demur.wrapping.conventions import InputForm
from demur.wrapping.wrapped_model import ModelDescription

Dims = list[int | None]
"""None is a side of any length."""

_ONLY_MOVE_VALUES = ("Transpose", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")
_BATCH = -1


class ImageInput:
    def __init__(self, graph: GraphProto, declared: ModelDescription) -> None:
        image = graph.input[0]
        tensor = image.type.tensor_type
        self._type = tensor.elem_type
        if self._type not in helper.get_all_tensor_dtypes() or self._type == TensorProto.STRING:
            raise ModelError(
                f"The input {image.name!r} is not an array of numbers. Export one that is."
            )
        self._dtype = helper.tensor_dtype_to_np_dtype(self._type)
        self._steps = _quantisation(graph, image.name) if self._dtype.kind in "iu" else None
        if self._dtype.kind in "iu" and not self._steps and declared.form.is_scaled:
            raise UsageError("The model takes whole pixel values. Pass --mean 0 --std 1.")
        found = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
        found = found if tensor.HasField("shape") else [None] * 4
        shape = _fitting_shape(found, declared.shape, declared.form)
        if shape is None:
            raise _misfit(found, declared)
        self._shape = shape
        self.is_flat = shape[-1] == 3 * math.prod(declared.shape)
        """A row of colour values, whose length does not tell their layout."""

    def add_to(self, build: Builder, form: InputForm) -> str:
        value = build.op("Cast", INPUT_NAME, to=TensorProto.FLOAT)
        if form.channels != "rgb":
            value = build.op("MatMul", value, form.mixing)
        mean, std = (np.array(each[: form.depth], float) for each in (form.mean, form.std))
        if self._dtype.kind not in "iu":
            value = build.op("Div", build.op("Sub", build.op("Div", value, 255.0), mean), std)
        else:
            limits = np.iinfo(self._dtype)
            step, zero = self._steps or (0.0, 0.0)
            takes_0_to_1 = zero == limits.min and step * 255 < 1.01
            if step and (form.is_scaled or takes_0_to_1):
                gain, shift = 1 / (255 * std * step), zero - mean / (std * step)
            else:  # The pixels themselves, which fit int8 only from -128 on.
                gain, shift = np.ones(1), np.full(1, -128.0 * (self._dtype == np.int8))
            value = build.op("Floor", build.op("Add", build.op("Mul", value, gain), shift + 0.5))
            value = build.clip(value, float(limits.min), float(limits.max))
        if form.layout == "nchw":
            value = build.op("Transpose", value, perm=[0, 3, 1, 2])
        if len(self._shape) < 4:
            value = build.op("Reshape", value, self._shape)
        return build.op("Cast", value, to=self._type)


def _fitting_shape(found: Dims, size: tuple[int, int], form: InputForm) -> list[int] | None:
    """The input is an image, a grey one with no channel axis, or a flat row; batched or not."""
    image = [form.depth, *size] if form.layout == "nchw" else [*size, form.depth]
    ways = [image, *[[*size]] * (form.depth == 1), [math.prod(image)]]
    # A first side of any length is the batch, unless another is stated to be the channels.
    unbatched = ways if form.depth in found else ways[1:]
    for shape in (*([_BATCH, *way] for way in ways), *unbatched):
        sides = zip(found, shape, strict=False)
        if len(found) == len(shape) and all(
            side == _BATCH or d in (None, side) for d, side in sides
        ):
            return shape
    return None


def _misfit(found: Dims, declared: ModelDescription) -> Exception:
    """Find the flags that describe the input. The first that fit change the least."""
    shown = f"The model's input is {'x'.join(str(dim or '?') for dim in found)}."
    form, sides = declared.form, [dim or 0 for dim in found]
    sizes = [declared.shape, *pairwise(sides)]
    sizes += [(math.isqrt(side // depth),) * 2 for side in sides[-1:] for depth in (3, 1)]
    colour = "rgb" if form.channels == "grey" else form.channels
    for size in (each for each in sizes if min(each) >= 8):
        for channels in (form.channels, colour, "grey"):
            for layout in (form.layout, "nchw", "nhwc"):
                other = replace(InputForm(), layout=layout, channels=channels)
                if _fitting_shape(found, size, other):
                    told = "x".join(map(str, dict.fromkeys(size)))
                    return UsageError(
                        f"{shown} Pass --size {told} --layout {layout} --channels {channels}."
                    )
    return ModelError(
        f"{shown} Check --size. It must take one grey or colour image, not features or a volume."
    )


def _quantisation(graph: GraphProto, tensor: str) -> tuple[float, float] | None:
    """The step and the zero point with which the model turns its input into real numbers."""
    constants = {each.name: each for each in graph.initializer}
    constants |= {
        node.output[0]: attribute.t
        for node in graph.node
        for attribute in node.attribute
        if (node.op_type, attribute.name) == ("Constant", "value")
    }
    for node in graph.node:
        if node.input[:1] != [tensor]:
            continue
        if node.op_type in _ONLY_MOVE_VALUES:
            tensor = node.output[0]
        elif node.op_type.startswith(("DequantizeLinear", "QLinear")):
            with suppress(KeyError, TypeError, ValueError):  # They are not two plain numbers.
                values = (numpy_helper.to_array(constants[n]) for n in node.input[1:3] if n)
                step, zero, *_ = (*(float(each.item()) for each in values), 0.0)
                return (step, zero) if step > 0 else None
    return None

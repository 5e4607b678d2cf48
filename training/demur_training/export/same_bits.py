"""Makes an int8 transformer give the same answers on different CPUs, or show that it does not.

Its integer products are exact everywhere. Between them it computes in float32, and rounds again.
A last bit that differs can tip one rounding, which tips many in the next layer, until the features
differ by all of int8's noise. Two of ONNX Runtime's kernels sum in an order that follows the width
of the CPU's vectors: the convolution and the softmax. So both are written in other operators.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper

from demur.bundle.probes import UNROUNDED
from demur.heads.builder import Builder
from demur.schema.arrays import Vectors

_SHOWN_VALUES = 256


def add_in_fixed_order(
    build: Builder, node: NodeProto, weights: Mapping[str, Vectors], shape: Sequence[int]
) -> None:
    """Add `node`, or nodes that do the same. `shape` is that of its input, for a batch of one."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    value, result = [*node.input, ""][0], node.output[0]
    if node.op_type == "Softmax" and given.get("axis", -1) in (-1, len(shape) - 1):
        largest = build.reduce("ReduceMax", value, -1, keep=True)
        odds = build.op("Exp", build.op("Sub", value, largest))
        # ReduceSum's order follows a row's address in memory, and so its place in the batch.
        build.op("Div", odds, build.op("MatMul", odds, np.ones((shape[-1], 1))), name=result)
    elif node.op_type == "Conv" and _cuts_patches(given, shape) and node.input[1] in weights:
        kernels = weights[node.input[1]]
        channels, down, across = kernels.shape[1:]
        grid = [shape[2] // down, shape[3] // across]
        cut = build.op("Reshape", value, [-1, channels, grid[0], down, grid[1], across])
        patches = build.op("Transpose", cut, perm=[0, 2, 4, 1, 3, 5])
        rows = build.op("Reshape", patches, [-1, *grid, kernels[0].size])
        value = build.op("MatMul", rows, kernels.reshape(len(kernels), -1).T)
        value = build.op("Add", value, *node.input[2:]) if node.input[2:] else value
        build.op("Transpose", value, perm=[0, 3, 1, 2], name=result)
    else:
        build.graph.node.append(node)


def _cuts_patches(given: Mapping[str, list[int]], shape: Sequence[int]) -> bool:
    kernel = given["kernel_shape"]
    plain = {"strides": kernel, "pads": [0] * 4, "dilations": [1, 1], "group": 1}
    is_plain = all(given.get(name) == value for name, value in plain.items())
    return is_plain and not np.remainder(shape[2:], kernel).any()


def show_unrounded(build: Builder, shapes: Mapping[str, Sequence[int]]) -> None:
    """Output values from all over these tensors, which are about to be rounded.

    A CPU that computes them otherwise shows it here on every image, and not only on those few
    where a rounding tips. `shapes` are for a batch of one.
    """
    rng, shown = np.random.default_rng(0), []
    for tensor, shape in shapes.items():
        flat = build.op("Reshape", tensor, [-1, size := math.prod(shape)])
        shown.append(build.op("Gather", flat, rng.integers(size, size=_SHOWN_VALUES), axis=1))
    build.op("Concat", *shown, axis=1)
    build.output_last(UNROUNDED, [_SHOWN_VALUES * len(shown)])

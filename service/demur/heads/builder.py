"""Adds nodes to an ONNX graph, in whichever opset from 9 on it already has."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from demur.runtimes.base import INPUT_NAME

_AXES_BECAME_AN_INPUT = 18
_LIMITS_BECAME_INPUTS = 11
_FIRST_IR_WITH_CONSTANTS = 4


class Builder:
    """Appends to `model` in place. `scope` keeps its names apart from all others."""

    def __init__(self, model: ModelProto, scope: str) -> None:
        self.model, self.graph, self.scope = model, model.graph, scope

    @classmethod
    def blank(cls, like: ModelProto, *, shape: Sequence[int], scope: str) -> Self:
        """Start a graph that takes a bundle's pixels, with the opsets of `like`."""
        pixels = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["batch", *shape, 3])
        model = helper.make_model(
            helper.make_graph([], scope, [pixels], []),
            opset_imports=like.opset_import,
            functions=like.functions,
            ir_version=max(like.ir_version, _FIRST_IR_WITH_CONSTANTS),
        )
        return cls(model, scope)

    def op(self, kind: str, *inputs: str | ArrayLike, name: str = "", **attributes: Any) -> str:
        """Add a node and return its result's name. An input that is no name becomes a constant."""
        result = name or f"{self.scope}/{len(self.graph.node)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.graph.node.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def reduce(self, kind: str, value: str, axis: int, *, keep: bool = False) -> str:
        if opset(self.model) >= _AXES_BECAME_AN_INPUT:
            return self.op(kind, value, [axis], keepdims=int(keep))
        return self.op(kind, value, axes=[axis], keepdims=int(keep))

    def clip(self, value: str, low: float, high: float) -> str:
        if opset(self.model) >= _LIMITS_BECAME_INPUTS:
            return self.op("Clip", value, low, high)
        return self.op("Clip", value, min=low, max=high)

    def dense(self, value: str, weights: ArrayLike, bias: ArrayLike) -> str:
        return self.op("Gemm", value, weights, bias)

    def include(self, other: GraphProto, feed: str) -> None:
        """Copy in the nodes of `other`, with `feed` as its input."""
        self.op("Identity", feed, name=other.input[0].name)
        self.graph.node.extend(other.node)
        self.graph.initializer.extend(other.initializer)
        self.graph.sparse_initializer.extend(other.sparse_initializer)

    def output(self, name: str, value: str, shape: Sequence[int]) -> None:
        """Make `value` an output of the graph. `shape` is that of one image's values."""
        self.op("Reshape", value, [-1, *shape])
        self.output_last(name, shape)

    def output_last(self, name: str, shape: Sequence[int]) -> None:
        """The same for the last node's result, which has that shape already."""
        self.graph.node[-1].output[0] = name
        self.graph.output.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        )

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        name = f"{self.scope}/constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def opset(model: ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)

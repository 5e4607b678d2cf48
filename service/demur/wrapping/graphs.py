"""Adding to an ONNX graph, in whichever opset from 9 on it already has."""

from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from demur.runtimes import available_cpus
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import ModelError

Value: TypeAlias = str | ArrayLike
"""A tensor's name, or a constant."""

_AXES_BECAME_AN_INPUT = 18
_FIRST_IR_WITH_CONSTANTS = 4


class Builder:
    """Appends to `model` in place. `scope` keeps its names apart from all others."""

    def __init__(self, model: ModelProto, scope: str) -> None:
        self.model, self.graph, self.scope = model, model.graph, scope

    @classmethod
    def blank(cls, like: ModelProto, *, size: int, scope: str) -> Self:
        """A graph with only the input of every bundle, which can hold the nodes of `like`."""
        pixels = helper.make_tensor_value_info(
            INPUT_NAME, TensorProto.UINT8, ["batch", size, size, 3]
        )
        model = helper.make_model(
            helper.make_graph([], "wrapped", [pixels], []),
            opset_imports=like.opset_import,
            functions=like.functions,
            ir_version=max(like.ir_version, _FIRST_IR_WITH_CONSTANTS),
        )
        return cls(model, scope)

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        result = f"{self.scope}/{len(self.graph.node)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.graph.node.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def reduce(self, kind: str, value: str, axis: int, *, keep: bool = False) -> str:
        if opset(self.model) >= _AXES_BECAME_AN_INPUT:
            return self.op(kind, value, [axis], keepdims=int(keep))
        return self.op(kind, value, axes=[axis], keepdims=int(keep))

    def dense(self, value: str, weights: ArrayLike, bias: ArrayLike) -> str:
        return self.op("Add", self.op("MatMul", value, weights), bias)

    def include(self, other: GraphProto, feed: str) -> None:
        """Copy in the nodes of `other`, with `feed` as its input."""
        self.graph.node.append(helper.make_node("Identity", [feed], [other.input[0].name]))
        self.graph.node.extend(other.node)
        self.graph.initializer.extend(other.initializer)
        self.graph.sparse_initializer.extend(other.sparse_initializer)

    def output(self, name: str, value: str, shape: Sequence[int]) -> None:
        """`shape` is that of one image's values."""
        shaped = self.op("Reshape", value, [-1, *shape])
        self.graph.node.append(helper.make_node("Identity", [shaped], [name]))
        self.graph.output.append(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])
        )

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.scope}/constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


class ProbeSession:
    """Runs a graph that may well fail, with `tensors` as further outputs, and logs nothing."""

    def __init__(self, model: ModelProto, tensors: Sequence[str] = ()) -> None:
        outputs = model.graph.output
        self._names = list(dict.fromkeys([*(each.name for each in outputs), *tensors]))
        declared = len(outputs)
        outputs.extend(map(helper.make_empty_tensor_value_info, self._names[declared:]))
        graph = model.SerializeToString()
        del outputs[declared:]
        options = ort.SessionOptions()
        options.intra_op_num_threads = available_cpus()
        options.log_severity_level = 4
        try:
            self._session = ort.InferenceSession(
                graph, options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # its errors share no narrower base
            raise ModelError(f"ONNX Runtime cannot load the model: {error}") from error

    def run(self, pixels: Pixels) -> Outputs:
        try:
            arrays = self._session.run(self._names, {INPUT_NAME: pixels})
        except Exception as error:
            raise ModelError(
                "The model fails on an image. Check --size, --layout and --channels, and that it "
                f"was exported for a batch of one or of any size. {error}"
            ) from error
        return dict(zip(self._names, arrays, strict=True))

    def run_singly(self, pixels: Pixels) -> dict[str, NDArray[Any]]:
        runs = [self.run(image[None]) for image in pixels]
        return {name: np.concatenate([run[name] for run in runs]) for name in self._names}


def opset(model: ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: NodeProto) -> set[str]:
    """A node's inputs, and whatever its branches and loop bodies read."""
    inner = (reads(each) for graph in subgraphs(node) for each in graph.node)
    return set(node.input).union(*inner)


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """Rename every tensor. `onnx.compose` misses the weights that a branch reads from outside."""
    sparse = (each.values for each in graph.sparse_initializer)
    for named in (*graph.input, *graph.output, *graph.initializer, *sparse):
        named.name = prefix + named.name
    del graph.value_info[:]  # they may fix the batch size
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        # Exporters leave stack traces here, with their author's paths.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
        for each in subgraphs(node):
            add_prefix(each, prefix)

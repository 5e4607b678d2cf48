"""Runs, inspects and renames the tensors of an ONNX graph that was made elsewhere."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnxruntime as ort
from onnx import GraphProto, ModelProto, NodeProto, helper

from demur.runtimes import available_cpus
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import ModelError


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

    def run_singly(self, pixels: Pixels) -> Outputs:
        runs = [self.run(image[None]) for image in pixels]
        return {name: np.concatenate([run[name] for run in runs]) for name in self._names}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: NodeProto) -> set[str]:
    """A node's inputs, and whatever its branches and loop bodies read."""
    inner = (reads(each) for graph in subgraphs(node) for each in graph.node)
    return set(node.input).union(*inner)


def makers(graph: GraphProto) -> dict[str, NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def trace_back(
    made_by: Mapping[str, NodeProto], tensor: str, through: Collection[str]
) -> list[str]:
    """`tensor`, then the first input of its node, and so on while the nodes are of these kinds."""
    trail = [tensor]
    while (node := made_by.get(trail[-1])) and node.op_type in through and node.input:
        if node.input[0] in trail:  # A damaged graph, which ONNX Runtime will name.
            break
        trail.append(node.input[0])
    return trail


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

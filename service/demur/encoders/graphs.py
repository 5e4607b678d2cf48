"""Cuts, runs, inspects and renames the tensors of an ONNX graph."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnxruntime as ort
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from demur.runtimes import available_cpus
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import ModelError


class Shortcut(NamedTuple):
    """Gives some of a graph's tensors sooner than the graph would: from a cache, or on a GPU."""

    read: Callable[[Pixels], Outputs]
    device: str = "cpu"
    also: Sequence[str] = ()
    """What it gives beside the layers and the colour."""


class Session:
    """Runs a graph on the CPU, and logs nothing. `shortcut` gives its inputs beside the pixels."""

    def __init__(self, model: ModelProto, shortcut: Shortcut | None = None) -> None:
        self._shortcut, self.device = shortcut, shortcut.device if shortcut else "cpu"
        self._given = [each.name for each in model.graph.input if each.name != INPUT_NAME]
        self._names = [each.name for each in model.graph.output]
        options = ort.SessionOptions()
        options.intra_op_num_threads = available_cpus()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = ort.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # its errors share no narrower base
            raise ModelError(f"ONNX Runtime cannot load the model: {error}") from error

    def run(self, pixels: Pixels) -> Outputs:
        found = self._shortcut.read(pixels) if self._shortcut and self._given else {}
        feeds = {INPUT_NAME: pixels} | {name: found[name] for name in self._given}
        return dict(zip(self._names, self._session.run(self._names, feeds), strict=True))


def part(
    model: ModelProto,
    outputs: Sequence[str],
    *,
    given: Collection[str] = (),
    then: GraphProto | None = None,
) -> ModelProto:
    """A copy with only what `outputs` need. The `given` tensors become inputs.

    The nodes of `then` follow those of `model`, and may read its tensors.
    """
    graphs = [model.graph, then or GraphProto()]
    made_by = {n: node for g in graphs for n, node in makers(g).items() if n not in given}
    needed, pending = set[str](), list(outputs)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += reads(made_by[name]) if name in made_by else ()
    made, declared = needed - set(given), {each.name: each for g in graphs for each in g.output}
    fed = (name for name in given if name in needed)
    cut = helper.make_model(
        GraphProto(name=model.graph.name),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
    )
    graph = cut.graph
    graph.input.extend(model.graph.input)
    graph.input.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in fed)
    for name in dict.fromkeys(outputs):
        graph.output.append(declared.get(name) or helper.make_empty_tensor_value_info(name))
    for g in graphs:
        graph.node.extend(node for node in g.node if made.intersection(node.output))
        graph.initializer.extend(each for each in g.initializer if each.name in made)
        graph.sparse_initializer.extend(e for e in g.sparse_initializer if e.values.name in made)
    return cut


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: NodeProto) -> set[str]:
    """A node's inputs, and whatever its branches and loop bodies read."""
    inner = (reads(each) for graph in subgraphs(node) for each in graph.node)
    return set(node.input).union(*inner) - {""}  # An input that is left out has no name.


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


def add_prefix(graph: GraphProto, prefix: str, *, keep: Collection[str] = ()) -> None:
    """Rename the tensors. `onnx.compose` misses the weights that a branch reads from outside."""

    def renamed(name: str) -> str:
        return prefix + name if name and name not in keep else name

    sparse = (each.values for each in graph.sparse_initializer)
    for named in (*graph.input, *graph.output, *graph.initializer, *sparse, *graph.node):
        named.name = renamed(named.name)
    del graph.value_info[:]  # they may fix the batch size
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed(name) for name in names]
        # Exporters leave stack traces here, with their author's paths.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
        for each in subgraphs(node):
            add_prefix(each, prefix, keep=keep)

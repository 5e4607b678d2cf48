"""Loads a user's ONNX file into one plain graph, with its weights inside and one input."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, helper, inliner
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from onnx.version_converter import ConvertError, convert_version

from demur.encoders.graphs import reads, subgraphs
from demur.heads.builder import opset
from demur.schema.errors import ModelError

# A bundle's graph is one protobuf message, which ends at 2 GiB. The heads need some of that.
MAX_BYTES = 2_000_000_000
_OLDEST_OPSET = 9


def read_onnx(path: Path) -> ModelProto:
    try:
        _check_size(path, path.stat().st_size)
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = ModelProto()
    if not model.graph.node or not all(isinstance(name, str) for name in _names(model.graph)):
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short. Convert a Keras, TFLite or "
            "scikit-learn model to ONNX."
        )
    try:
        _load_weights(model, path)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{path} keeps its weights in other files, which must lie beside it: {error}"
        ) from error
    if not opset(model):  # It has only the operators of classical machine learning.
        model.opset_import.append(helper.make_opsetid("", _OLDEST_OPSET))
    try:
        if model.functions:  # They would hide the layers inside them.
            model = inliner.inline_local_functions(model)
        if opset(model) < _OLDEST_OPSET:
            model = convert_version(model, _OLDEST_OPSET)
    except (ConvertError, RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"{path} has opset {opset(model)} and cannot be converted. Export it with opset "
            f"{_OLDEST_OPSET} or later. {error}"
        ) from error
    _keep_the_image_input(model.graph)
    return model


def _load_weights(model: ModelProto, path: Path) -> None:
    """As `onnx.load` would, but a cache may hold the model and its weights as links."""
    outside = [(t, ExternalDataInfo(t)) for t in _tensors(model.graph) if uses_external_data(t)]
    files = {info.location: (path.parent / info.location).resolve() for _, info in outside}
    # ONNX Runtime's rule, which keeps a model from copying any other file into a bundle.
    folders = (path.parent.resolve(), path.resolve().parent)
    for name, file in files.items():
        if not any(map(file.is_relative_to, folders)):
            raise ValueError(f"{name!r} leads to another folder")
    sizes = {name: file.stat().st_size for name, file in files.items()}
    _check_size(path, path.stat().st_size + sum(sizes.values()))
    for tensor, info in outside:
        if (info.offset or 0) + (info.length or 0) > sizes[info.location]:
            raise ValueError(f"{info.location!r} is cut short")
        with files[info.location].open("rb") as weights:
            weights.seek(info.offset or 0)
            tensor.raw_data = weights.read(info.length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _names(graph: GraphProto) -> Iterator[str | bytes]:
    """protobuf gives bytes for a name that is damaged."""
    yield from (each.name for each in (*graph.input, *graph.output, *graph.initializer))
    for node in graph.node:
        yield from (node.op_type, *node.input, *node.output, *(a.name for a in node.attribute))
        for inner in subgraphs(node):
            yield from _names(inner)


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)


def _keep_the_image_input(graph: GraphProto) -> None:
    # Old exporters list every weight as an input too, and some list inputs that nothing reads.
    used = set().union(*map(reads, graph.node)) - {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name in used]
    if len(inputs) != 1:
        names = ", ".join(repr(each.name) for each in inputs)
        raise ModelError(f"The model needs one input, the image, and has {names or 'none'}.")
    del graph.input[:]
    graph.input.extend(inputs)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(f"{path} has {size / 1e9:.1f} GB of weights. The limit is 2 GB.")

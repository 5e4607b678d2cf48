"""A finished bundle as an encoder: its graphs, without their heads."""

from collections.abc import Iterator

import onnx
from onnx import GraphProto, ModelProto

from demur.bundle.contents import Bundle
from demur.bundle.probes import UNROUNDED
from demur.encoders.cache import Remembered
from demur.encoders.encoder import EMBEDDING, FEATURES, LAYER, LOGITS, Encoder
from demur.encoders.graphs import Session, Shortcut, makers, part, trace_back
from demur.runtimes import Runtime
from demur.schema.errors import ModelError
from demur.schema.manifest import Precision

_LONE_TAP = "tap/features"


def encoder_of(bundle: Bundle) -> Encoder:
    """It has the layers that the bundle's heads read, which by default is all of them."""
    return Encoder({name: _only(model, LOGITS, UNROUNDED) for name, model in _graphs(bundle)})


def remembering(bundle: Bundle) -> tuple[Encoder, dict[Precision, Runtime]]:
    """Its encoder without its logits, and its whole graphs. One reading of an image serves both."""
    graphs, runtimes = {}, dict[Precision, Runtime]()
    for precision, model in _graphs(bundle):
        graphs[precision] = _only(model, UNROUNDED)
        names = (each.name for graph in (model, graphs[precision]) for each in graph.graph.output)
        runtimes[precision] = Remembered(Session(part(model, [n for n in names if n != UNROUNDED])))
    # An older graph makes its embedding from other tensors than those that are named its layers.
    shortcuts = {name: Shortcut(each.run, also=[EMBEDDING]) for name, each in runtimes.items()}
    return Encoder(graphs, shortcuts=shortcuts), runtimes


def _graphs(bundle: Bundle) -> Iterator[tuple[Precision, ModelProto]]:
    for precision, graph in bundle.manifest.graphs.items():
        model = onnx.load_from_string(bundle.files[graph.file])
        if not any(name.startswith(LAYER) for name in makers(model.graph)):
            _name_features(model.graph)
        yield precision, model


def _only(model: ModelProto, *beside_features: str) -> ModelProto:
    names = makers(model.graph)
    return part(model, [n for n in names if n.startswith(FEATURES) or n in beside_features])


def _name_features(graph: GraphProto) -> None:
    """Older bundles name none, but their quality head joins all the layers and the colour.

    A wrapped model with one layer had no quality head, and its own name for that layer.
    """
    made_by = makers(graph)
    trail = trace_back(made_by, "quality_logits", ("Identity", "Reshape", "Gemm", "Relu", "Sub"))
    joined = made_by.get(trail[-1])
    if joined is not None and joined.op_type == "Concat":
        layers = joined.input[:-1]
    elif _LONE_TAP in made_by:
        layers = [_LONE_TAP]
    else:
        raise ModelError(
            "This bundle has no encoder: its graph names no features, and has no quality head "
            "to find them by. Train it again, or wrap it again with --features."
        )
    names = {each: f"{LAYER}{depth}" for depth, each in enumerate(layers)}
    # A wrapped model's logits are reshaped, and are made from its last layer.
    classifier = made_by.get(trace_back(made_by, LOGITS, ["Identity"])[-1])
    if classifier is not None and classifier.op_type == "Gemm":
        names.setdefault(classifier.input[0], EMBEDDING)
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(each, each) for each in tensors]

"""A finished bundle as an encoder: its graphs, without their heads."""

import onnx
from onnx import GraphProto, ModelProto

from demur.bundle.contents import Bundle
from demur.bundle.probes import UNROUNDED
from demur.encoders.encoder import EMBEDDING, FEATURES, LAYER, LOGITS, Encoder
from demur.encoders.graphs import makers, part, trace_back
from demur.schema.errors import ModelError

_KEPT = (LOGITS, UNROUNDED)


def encoder_of(bundle: Bundle) -> Encoder:
    """It has the layers that the bundle's heads read, which by default is all of them."""
    graphs = bundle.manifest.graphs.items()
    return Encoder({precision: _without_heads(bundle.files[g.file]) for precision, g in graphs})


def _without_heads(graph: bytes) -> ModelProto:
    model = onnx.load_from_string(graph)
    if not any(name.startswith(LAYER) for name in makers(model.graph)):
        _name_features(model.graph)
    kept = [name for name in makers(model.graph) if name.startswith(FEATURES) or name in _KEPT]
    return part(model, kept)


def _name_features(graph: GraphProto) -> None:
    """Older bundles name none, but their quality head joins all the layers and the colour."""
    made_by = makers(graph)
    trail = trace_back(made_by, "quality_logits", ("Identity", "Reshape", "Gemm", "Relu", "Sub"))
    joined = made_by.get(trail[-1])
    if joined is None or joined.op_type != "Concat":
        raise ModelError(
            "This bundle has no encoder: its graph names no features, and has no quality head "
            "to find them by. Train it again, or wrap it again with --features."
        )
    names = {each: f"{LAYER}{depth}" for depth, each in enumerate(joined.input[:-1])}
    # A wrapped model's logits are reshaped, and are made from its last layer.
    classifier = made_by.get(trace_back(made_by, LOGITS, ["Identity"])[-1])
    if classifier is not None and classifier.op_type == "Gemm":
        names.setdefault(classifier.input[0], EMBEDDING)
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(each, each) for each in tensors]

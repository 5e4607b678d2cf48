"""A user's ONNX file, as a graph that takes pixels and returns logits."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from demur.bundle.probes import probe_pixels
from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import LOGITS, Encoder
from demur.encoders.graphs import add_prefix, makers, trace_back
from demur.heads.builder import Builder
from demur.progress import SILENT, Progress
from demur.schema.arrays import Floats, Ints, Pixels
from demur.schema.errors import ModelError, UsageError
from demur.wrapping.beside import origin_of
from demur.wrapping.class_order import StatedClasses, read_names, stated_beside, stated_in
from demur.wrapping.conventions import InputForm, OutputForm, fits_classes
from demur.wrapping.onnx_input import ImageInput
from demur.wrapping.onnx_reading import read_onnx
from demur.wrapping.probing import ProbeSession
from demur.wrapping.stated_input import from_onnx, input_beside
from demur.wrapping.taps import tap
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel

PREFIX = "model/"
# What exporters put after the scores, to round, name, rank or reshape them.
_ENDINGS = (
    *("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "ZipMap", "TopK", "ArgMax"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze"),
)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_GIVE_PROBABILITIES = ("Sigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax")


def supply_onnx(path: Path, *, features: str | None = None) -> SuppliedModel:
    model = read_onnx(path)
    metadata = {each.key: each.value for each in model.metadata_props}
    stated = _labels_in_graph(model.graph, str(path)) or stated_in(metadata, str(path))
    takes_floats = model.graph.input[0].type.tensor_type.elem_type in _FLOATS
    return SuppliedModel(
        partial(OnnxFile, model, features=features),
        classes=stated or stated_beside(path),
        input=input_beside(path) or from_onnx(metadata, str(path), takes_floats=takes_floats),
        origin=origin_of(path, licence=metadata.get("license") or metadata.get("model_license")),
    )


class OnnxFile:
    """Checks the model against what is declared at once, before any image is read."""

    notes: Sequence[str] = ()

    def __init__(
        self, model: ModelProto, declared: ModelDescription, *, features: str | None = None
    ) -> None:
        self._declared, self._model = declared, model
        self._features = None if features is None else PREFIX + _tensor_named(model, features)
        self._input = ImageInput(model.graph, declared)
        self.takes_either_layout = self._input.is_flat
        add_prefix(model.graph, PREFIX)
        self._scores, values = self._find_scores()
        self._width = values.shape[1]
        if declared.output == "logits" and (ending := self._ending(self._scores)):
            raise UsageError(f"The model ends in a {ending}. Pass --output probabilities.")
        self._output = OutputForm.of(values, classes=len(declared.classes), kind=declared.output)

    def guesses(self, pixels: Pixels, form: InputForm) -> Ints:
        return np.asarray(self.logits(pixels, form).argmax(axis=1))

    def logits(self, pixels: Pixels, form: InputForm) -> Floats:
        return ProbeSession(self._with_logits(form)).run_singly(pixels)[LOGITS]

    def encoder(self, fit: LabelledImages, *, seed: int, progress: Progress = SILENT) -> Encoder:
        model = self._with_logits(self._declared.form)
        return Encoder({"float32": tap(model, fit, features=self._features)})

    def _fed(self, form: InputForm) -> Builder:
        build = Builder.blank(self._model, shape=self._declared.shape, scope="adapter")
        build.include(self._model.graph, self._input.add_to(build, form))
        return build

    def _with_logits(self, form: InputForm) -> ModelProto:
        build = self._fed(form)
        value = build.op("Cast", self._scores, to=TensorProto.FLOAT)
        value = build.op("Reshape", value, [-1, self._width])
        value = build.op("Add", build.op("Mul", value, self._output.scale), self._output.offset)
        if self._output.logarithm:
            value = build.op("Log", value)
        build.output(LOGITS, value, [len(self._declared.classes)])
        return build.model

    def _find_scores(self) -> tuple[str, Floats]:
        """The first output that has a value for each class, and its values for a few images.

        Each output is read at its earliest real numbers, before an ending rounds or ranks them.
        """
        graph, made_by = self._model.graph, makers(self._model.graph)
        trails = [trace_back(made_by, each.name, _ENDINGS) for each in graph.output]
        session = ProbeSession(self._fed(self._declared.form).model, [*chain(*trails)])
        runs = [session.run(image[None]) for image in probe_pixels(*self._declared.shape)]
        scores = {}
        for trail in trails:
            for name in reversed(trail):
                first = runs[0][name]
                if isinstance(first, np.ndarray) and first.dtype.kind == "f":
                    if all(run[name].size == first.size for run in runs):
                        scores[name] = np.stack([run[name].ravel() for run in runs]).astype(float)
                    break
        if not scores:
            raise ModelError(
                "No output holds class scores as real numbers. Export the model with its logits "
                "or probabilities, and leave a quantised model's output as float."
            )
        classes = len(self._declared.classes)

        def rank(name: str) -> tuple[bool, bool]:
            width = scores[name].shape[1]
            return width == classes, fits_classes(width, classes)

        name = max(scores, key=rank)
        return name, scores[name]

    def _ending(self, tensor: str) -> str | None:
        """The function that made `tensor` a probability, if one did."""
        made_by = makers(self._model.graph)
        maker = made_by.get(trace_back(made_by, tensor, _ENDINGS)[-1])
        if maker is None or maker.op_type not in _GIVE_PROBABILITIES:
            return None
        return maker.op_type.removeprefix("QLinear").lower()


def _labels_in_graph(graph: GraphProto, where: str) -> StatedClasses | None:
    """The labels of a ZipMap or a classical classifier, or the list from which a label is taken."""
    constants = {each.name: each for each in graph.initializer}
    for node in reversed(graph.node):
        lists = [(a.strings, a.ints) for a in node.attribute if a.name.startswith("classlabels_")]
        if node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[:1]:
            table = constants.get(node.input[0], TensorProto())
            lists.append((table.string_data, []))
        for texts, numbers in lists:
            try:
                names = read_names([each.decode() for each in texts] or [*numbers])
            except UnicodeError:
                continue
            if names:
                return StatedClasses(names, where)
    return None


def _tensor_named(model: ModelProto, name: str) -> str:
    """Viewers show the names of nodes and of tensors, so either will do."""
    nodes = [node for node in model.graph.node if node.output]
    tensors: dict[str, str] = {node.name: node.output[0] for node in nodes if node.name}
    tensors |= {output: output for node in nodes for output in node.output}
    if name not in tensors:
        last = ", ".join(repr(node.output[0]) for node in nodes[-8:])
        raise UsageError(f"--features names no node or tensor of the model. The last are {last}.")
    return tensors[name]

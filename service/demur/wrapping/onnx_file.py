"""A user's ONNX file, as a graph that takes pixels and returns logits."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto, external_data_helper, helper
from onnx.version_converter import ConvertError, convert_version

from demur.bundle.probes import probe_pixels
from demur.datasets.labelled import LabelledImages
from demur.heads.builder import Builder, opset
from demur.progress import SILENT, Progress
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Floats, Ints, Pixels
from demur.schema.errors import ModelError, UsageError
from demur.wrapping.conventions import InputForm, OutputForm, fits_classes
from demur.wrapping.graphs import ProbeSession, add_prefix
from demur.wrapping.source import LogitsGraph, ModelDescription

PREFIX = "model/"
# A bundle's graph is one protobuf message, which ends at 2 GiB. The heads need some of that.
MAX_BYTES = 2_000_000_000
_OLDEST_OPSET = 9


class OnnxFile:
    """Checks the file against what is declared at once, before any image is read."""

    def __init__(
        self, path: Path, declared: ModelDescription, *, features: str | None = None
    ) -> None:
        self._declared, self._model = declared, _read(path)
        graph = self._model.graph
        self._features = None if features is None else PREFIX + _tensor_named(self._model, features)
        _check_input(graph.input[0], declared)
        add_prefix(graph, PREFIX)
        self._type = graph.input[0].type.tensor_type.elem_type
        self._takes_bytes = helper.tensor_dtype_to_np_dtype(self._type).kind in "iu"
        if self._takes_bytes and (set(declared.form.mean), set(declared.form.std)) != ({0}, {1}):
            raise UsageError("The model takes whole pixel values. Drop --mean and --std.")
        self._scores, values = self._find_scores()
        self._width = values.shape[1]
        sigmoids = (node.output[0] for node in graph.node if node.op_type == "Sigmoid")
        if declared.output == "logits" and self._scores in sigmoids:
            raise UsageError("The model ends in a sigmoid. Pass --output probabilities.")
        self._output = OutputForm.of(values, classes=len(declared.classes), kind=declared.output)

    def guesses(self, pixels: Pixels, form: InputForm) -> Ints:
        logits = ProbeSession(self._with_logits(form)).run_singly(pixels)["logits"]
        return np.asarray(logits.argmax(axis=1))

    def base(self, fit: LabelledImages, *, seed: int, progress: Progress = SILENT) -> LogitsGraph:
        return LogitsGraph(self._with_logits(self._declared.form), features=self._features)

    def _fed(self, form: InputForm) -> Builder:
        build = Builder.blank(self._model, size=self._declared.size, scope="adapter")
        value = build.op("Cast", INPUT_NAME, to=TensorProto.FLOAT)
        if form.channels != "rgb":
            value = build.op("MatMul", value, form.mixing)
        if self._takes_bytes:
            value = build.op("Add", value, 0.5)  # the cast rounds down
        else:
            mean, std = (np.array(each[: form.depth], float) for each in (form.mean, form.std))
            value = build.op("Div", build.op("Sub", build.op("Div", value, 255.0), mean), std)
        if form.layout == "nchw":
            value = build.op("Transpose", value, perm=[0, 3, 1, 2])
        build.include(self._model.graph, build.op("Cast", value, to=self._type))
        return build

    def _with_logits(self, form: InputForm) -> ModelProto:
        build = self._fed(form)
        value = build.op("Cast", self._scores, to=TensorProto.FLOAT)
        value = build.op("Reshape", value, [-1, self._width])
        value = build.op("Add", build.op("Mul", value, self._output.scale), self._output.offset)
        if self._output.logarithm:
            value = build.op("Log", value)
        build.output("logits", value, [len(self._declared.classes)])
        return build.model

    def _find_scores(self) -> tuple[str, Floats]:
        """The first output that has a value for each class, and its values for a few images."""
        names = [each.name for each in self._model.graph.output]
        session = ProbeSession(self._fed(self._declared.form).model, names)
        runs = [session.run(image[None]) for image in probe_pixels(self._declared.size)]
        scores = {
            name: np.stack([run[name].ravel() for run in runs]).astype(np.float64)
            for name, first in runs[0].items()
            if isinstance(first, np.ndarray) and first.dtype.kind == "f"
            if all(run[name].size == first.size for run in runs)
        }
        if not scores:
            raise ModelError("No output holds class scores. Export the model with its logits.")
        classes = len(self._declared.classes)

        def rank(name: str) -> tuple[bool, bool]:
            width = scores[name].shape[1]
            return width == classes, fits_classes(width, classes)

        name = max(scores, key=rank)
        return name, scores[name]


def _read(path: Path) -> ModelProto:
    """The model with its weights inside, one input, and an opset that `Builder` can write."""
    try:
        _check_size(path, path.stat().st_size)
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = ModelProto()
    if not model.graph.node:
        raise ModelError(
            f"{path} is not an ONNX model, or is cut short. For the weights of a timm model, "
            "name the model with --backbone."
        )
    try:
        outside = filter(external_data_helper.uses_external_data, model.graph.initializer)
        files = {external_data_helper.ExternalDataInfo(each).location for each in outside}
        _check_size(path, sum((path.parent / name).stat().st_size for name in {path.name, *files}))
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"{path} keeps its weights in other files, which must lie beside it: {error}"
        ) from error
    if opset(model) < _OLDEST_OPSET:
        try:
            model = convert_version(model, _OLDEST_OPSET)
        except (ConvertError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(
                f"{path} has opset {opset(model)} and cannot be converted. Export it with opset "
                f"{_OLDEST_OPSET} or later. {error}"
            ) from error
    # Old exporters list every weight as an input too.
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(repr(each.name) for each in inputs)
        raise ModelError(f"The model needs one input, the image, and has {names or 'none'}.")
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    return model


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ModelError(f"{path} has {size / 1e9:.1f} GB of weights. The limit is 2 GB.")


def _check_input(image: ValueInfoProto, declared: ModelDescription) -> None:
    tensor, form, size = image.type.tensor_type, declared.form, declared.size
    if tensor.elem_type in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise ModelError(
            f"The input {image.name!r} is not an array of numbers. Export one that is."
        )
    if not tensor.HasField("shape"):
        return
    found = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    shown = "x".join(str(dim or "?") for dim in found)
    if len(found) != 4:
        raise ModelError(f"The model's input is {shown}. Export it for a batch of images.")
    wanted = [form.depth, size, size] if form.layout == "nchw" else [size, size, form.depth]
    if all(dim in (None, each) for dim, each in zip(found[1:], wanted, strict=True)):
        return
    layout = "nhwc" if found[3] in (1, 3) else "nchw"
    depth, height, width = found[1:] if layout == "nchw" else (found[3], *found[1:3])
    if height != width or depth not in (None, 1, 3):
        raise ModelError(f"The model's input is {shown}. Only square grey or colour images work.")
    channels = "grey" if depth == 1 else "rgb" if form.channels == "grey" else form.channels
    raise UsageError(
        f"The model's input is {shown}. Pass --size {height or size} --layout {layout} "
        f"--channels {channels}."
    )


def _tensor_named(model: ModelProto, name: str) -> str:
    """Viewers show the names of nodes and of tensors, so either will do."""
    nodes = model.graph.node
    tensors: dict[str, str] = {node.name: node.output[0] for node in nodes if node.name}
    tensors |= {output: output for node in nodes for output in node.output}
    if name not in tensors:
        last = ", ".join(repr(node.output[0]) for node in nodes[-8:])
        raise UsageError(f"--features names no node or tensor of the model. The last are {last}.")
    return tensors[name]

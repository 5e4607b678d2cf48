"""ONNX classifiers of the tiny colour classes, written as other people's exporters write them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from demur.wrapping.conventions import InputForm
from demur.wrapping.onnx_file import supply_onnx
from demur.wrapping.wrapped_model import ModelDescription
from support import tiny

WEIGHTS = (np.eye(3) - 1 / 3) * 70 / 23**2


def expected_logits(images):
    return images.mean(axis=(1, 2)) @ WEIGHTS


def declared(*, classes=tiny.CLASSES, size=tiny.SIZE, output="logits", **form):
    shape = size if isinstance(size, tuple) else (size, size)
    return ModelDescription(classes=classes, shape=shape, form=InputForm(**form), output=output)


def opened(path, *, features=None, **options):
    return supply_onnx(path, features=features).open(declared(**options))


def save_model(
    path,
    *,
    opset=17,
    batch="batch",
    layout="nchw",
    bgr=False,
    mean=0.0,
    std=1.0,
    dtype=TensorProto.FLOAT,
    depth="deep",
    ending=None,
    weights=WEIGHTS,
    external=False,
    branch=False,
    metadata=None,
    shape=(tiny.SIZE, tiny.SIZE),
):
    """Whatever the options, the model's scores are `expected_logits` if it is fed rightly.

    Its tensors have the names that a bundle's graph needs for itself.
    """
    nodes, constants = [], []

    def constant(value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        constants.append(numpy_helper.from_array(value, f"weight{len(constants)}"))
        return constants[-1].name

    def op(kind, *inputs, name=None, **attributes):
        names = [each if isinstance(each, str) else constant(each) for each in inputs]
        name = name or f"value{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [name], f"{name}_node", **attributes))
        nodes[-1].doc_string = "/home/someone/train.py"
        return name

    value = op("Cast", "pixels", to=TensorProto.FLOAT)
    if layout == "nhwc":
        value = op("Transpose", value, perm=[0, 3, 1, 2])
    per_channel = np.ones((3, 1, 1))
    value = op("Mul", value, 255 * per_channel * np.reshape(std, (-1, 1, 1)))
    value = op("Add", value, 255 * per_channel * np.reshape(mean, (-1, 1, 1)))
    if bgr:
        value = op("Gather", value, [2, 1, 0], axis=1)
    width = 3
    if depth == "deep":
        # Three channels carry the colours through. Five more see texture.
        first = np.random.default_rng(0).normal(0, 0.2, (8, 3, 3, 3))
        first[:3] = 0
        first[:3, :, 1, 1] = np.eye(3)
        value = op("Relu", op("Conv", value, first, pads=[1] * 4))
        value = op("Relu", op("Conv", value, np.eye(8)[:, :, None, None]))
        width, weights = 8, np.pad(weights, [(0, 5), (0, 0)])
    rows = batch if isinstance(batch, int) else -1
    value = op("Reshape", op("GlobalAveragePool", value), [rows, width], name="pooled")
    if branch:
        inner = helper.make_node("Mul", [value, constant(1.0)], ["kept"])
        body = helper.make_graph([inner], "body", [], [helper.make_empty_tensor_value_info("kept")])
        value = op("If", True, then_branch=body, else_branch=body)
    if depth == "none":
        value = op("Mul", value, 70 / 23**2, name="logits")
    else:
        value = op("Gemm", value, weights, np.zeros(weights.shape[1]), name="logits")
    if ending:
        value = op(ending, value)

    shape = [batch, 3, *shape] if layout == "nchw" else [batch, *shape, 3]
    inputs = [helper.make_tensor_value_info("pixels", dtype, shape)]
    if opset < 9:
        inputs += [helper.make_tensor_value_info(c.name, c.data_type, c.dims) for c in constants]
    output = helper.make_tensor_value_info(value, TensorProto.FLOAT, [batch, weights.shape[1]])
    model = helper.make_model(
        helper.make_graph(nodes, "theirs", inputs, [output], constants),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=3 if opset < 9 else 9,
    )
    helper.set_model_props(model, metadata or {})
    onnx.save(
        model, path, save_as_external_data=external, location="weights.bin", size_threshold=64
    )
    return path

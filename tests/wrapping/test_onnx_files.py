"""ONNX files as people export them, and as they misdescribe them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from scipy.special import expit, softmax

from demur.datasets.splits import Splits
from demur.runtimes import open_runtime
from demur.schema.errors import ModelError, UsageError
from demur.wrapping import onnx_reading, pipeline, taps
from demur.wrapping.conventions import InputForm
from support import tiny
from support.foreign_models import WEIGHTS, declared, expected_logits, opened, save_model

IMAGES = tiny.draw(7, seed=3)[0]
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
SPLITS = Splits(
    tiny.labelled(90, seed=4),
    dict(zip(("plugin", "tune", "calibration"), np.arange(90).reshape(3, 30), strict=True)),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def tapped(model):
    return model.encoder(SPLITS.plugin, seed=0)


def run(encoder):
    return open_runtime(encoder.graphs["float32"].SerializeToString(), device="cpu").run(IMAGES)


@pytest.mark.parametrize(
    ("saved", "told"),
    [
        ({}, {}),
        ({"opset": 7}, {}),
        ({"opset": 7, "batch": 1}, {}),
        ({"opset": 11, "ending": "Softmax"}, {"output": "probabilities"}),
        ({"opset": 21, "batch": 1, "external": True}, {}),
        ({"ending": "LogSoftmax"}, {}),
        ({"branch": True}, {}),
        ({"layout": "nhwc"}, {"layout": "nhwc"}),
        ({"bgr": True, "mean": MEAN, "std": STD}, {"channels": "bgr", "mean": MEAN, "std": STD}),
        ({"dtype": TensorProto.UINT8, "std": 1 / 255}, {}),
        ({"dtype": TensorProto.DOUBLE}, {}),
    ],
    ids=str,
)
def test_every_export_gives_the_models_own_probabilities_and_every_head(path, saved, told):
    model = opened(save_model(path, **saved), **told)
    draft = pipeline.draft_of(model, declared(**told), SPLITS, origin={}, seed=0)
    assert draft.methods == ["softmax", "appearance", "dropout", "mahalanobis", "quality"]
    graph = draft.graphs["float32"]
    assert b"/home/someone" not in graph
    found = draft.scorer("float32").score(IMAGES)["softmax"].probabilities
    assert found == pytest.approx(softmax(expected_logits(IMAGES), axis=1), abs=1e-4)
    if "branch" not in saved:  # whose own output has no type
        onnx.checker.check_model(graph)


@pytest.mark.parametrize(("batch", "loops"), [("batch", False), (1, True)])
def test_only_a_fixed_batch_is_run_image_by_image(path, batch, loops):
    found = tapped(opened(save_model(path, batch=batch)))
    assert any(node.op_type == "Scan" for node in found.graphs["float32"].graph.node) == loops
    assert run(found)[found.layers[-1]][:, :3] == pytest.approx(IMAGES.mean(axis=(1, 2)), abs=1e-2)


@pytest.mark.parametrize(("ending", "output"), [(None, "logits"), ("Sigmoid", "probabilities")])
def test_one_output_speaks_for_the_second_of_two_classes(path, ending, output):
    save_model(path, weights=WEIGHTS[:, 1:2], ending=ending)
    logits = run(tapped(opened(path, classes=("other", "green"), output=output)))["logits"]
    wanted = expit(expected_logits(IMAGES)[:, 1])
    assert softmax(logits, axis=1)[:, 1] == pytest.approx(wanted, abs=2e-3)


def test_a_grey_model_gets_the_luminance(path):
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("Concat", ["mean"] * 3, ["y"], axis=1),
    ]
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 1, None, None])
    graph = helper.make_graph(nodes, "grey", [image], [helper.make_empty_tensor_value_info("y")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    found = tapped(opened(path, channels="grey"))
    luminance = IMAGES.mean(axis=(1, 2)) @ [0.299, 0.587, 0.114] / 255
    assert run(found)["logits"][:, 0] == pytest.approx(luminance, abs=1e-4)
    assert found.layers == []


@pytest.mark.parametrize("name", ["pooled", "pooled_node"])
def test_features_are_named_by_tensor_or_by_node(path, name):
    found = tapped(opened(save_model(path, depth="none"), features=name))
    assert run(found)[found.layers[-1]] == pytest.approx(IMAGES.mean(axis=(1, 2)), abs=1e-2)


def test_wide_features_are_averaged_down(path, monkeypatch):
    monkeypatch.setattr(taps, "MAX_WIDTH", 4)
    found = tapped(opened(save_model(path)))
    features = run(found)[found.layers[-1]]
    assert features.shape == (7, 4)
    assert features[:, 0] == pytest.approx(IMAGES[..., :2].mean(axis=(1, 2, 3)), abs=1e-2)


@pytest.mark.parametrize(
    ("saved", "told", "message"),
    [
        ({}, {"size": 32}, "--size 16 --layout nchw"),
        ({"layout": "nhwc"}, {}, "--layout nhwc"),
        ({}, {"channels": "grey"}, "--channels rgb"),
        ({}, {"classes": ("a", "b")}, "returns 3 values an image, but there are 2 classes"),
        ({"ending": "Softmax"}, {}, "Pass --output probabilities"),
        ({"ending": "Sigmoid"}, {}, "Pass --output probabilities"),
        ({}, {"output": "probabilities"}, "Pass --output logits"),
        ({"dtype": TensorProto.UINT8}, {"std": (0.5,)}, "Pass --mean 0 --std 1"),
        ({}, {"features": "pool"}, "The last are .*'pooled'"),
    ],
    ids=str,
)
def test_a_wrong_description_names_the_flag(path, saved, told, message):
    with pytest.raises(UsageError, match=message):
        opened(save_model(path, **saved), **told)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, "Divide values"),
        ({"mean": (np.nan,)}, "0 to 1 scale"),
        ({"std": (0.0,)}, "above 0"),
        ({"std": (0.1, 0.2)}, "one for each channel"),
        ({"mean": MEAN, "channels": "grey"}, "one for each channel"),
    ],
    ids=str,
)
def test_impossible_preprocessing_is_refused(form, message):
    with pytest.raises(UsageError, match=message):
        InputForm(**form)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_file_that_is_cut_short_is_named(path, kept):
    path.write_bytes(save_model(path).read_bytes()[:kept])
    with pytest.raises(ModelError, match="not an ONNX model, or is cut short"):
        opened(path)


def test_missing_external_weights_are_named(path):
    save_model(path, external=True).with_name("weights.bin").unlink()
    with pytest.raises(ModelError, match=r"must lie beside it.*weights\.bin"):
        opened(path)


def test_external_weights_count_towards_the_size_limit(path, monkeypatch):
    monkeypatch.setattr(onnx_reading, "MAX_BYTES", save_model(path, external=True).stat().st_size)
    with pytest.raises(ModelError, match="The limit is 2 GB"):
        opened(path)


def test_a_fixed_batch_of_several_is_refused(path):
    with pytest.raises(ModelError, match="a batch of one or of any size"):
        opened(save_model(path, batch=4))


def test_a_second_input_is_refused(path):
    model = onnx.load(save_model(path))
    model.graph.input.append(helper.make_tensor_value_info("age", TensorProto.FLOAT, [1]))
    onnx.save(model, path)
    opened(path)  # Nothing reads it yet.
    model.graph.node.append(helper.make_node("Add", ["logits", "age"], ["aged"]))
    onnx.save(model, path)
    with pytest.raises(ModelError, match="has 'pixels', 'age'"):
        opened(path)


def test_a_model_that_draws_random_numbers_is_refused(path):
    with pytest.raises(ModelError, match="two answers for one image"):
        tapped(opened(save_model(path, ending="RandomNormalLike")))

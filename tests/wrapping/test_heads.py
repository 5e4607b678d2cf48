import numpy as np
import pytest
from onnx import helper
from scipy.special import log_softmax

from demur.runtimes import open_runtime
from demur.wrapping.graphs import Builder
from demur.wrapping.heads import add_dropout, add_mahalanobis
from demur.wrapping.perceptron import gradients
from support import tiny

KNOWN, LABELS = tiny.draw(300, seed=1)
FEATURES = KNOWN[:, 0, :2].reshape(-1, 6).astype(np.float32)


def through(add_head, images):
    """Outputs of a head whose features are an image's first two pixels."""
    like = helper.make_model(
        helper.make_graph([], "", [], []), opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    )
    build = Builder.blank(like, size=tiny.SIZE, scope="test")
    flat = build.op("Flatten", build.op("Cast", "pixels", to=1))
    add_head(build, build.op("Gather", flat, np.arange(6), axis=1))
    return open_runtime(build.model.SerializeToString(), device="cpu").run(images)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(4, 5), 5, (5, 3), 3]]
    inputs, labels = rng.normal(size=(6, 4)), rng.integers(3, size=6)
    masks = 2.0 * rng.integers(2, size=(6, 5))

    def loss():
        hidden = np.maximum(inputs @ weights[0] + weights[1], 0) * masks
        target = 0.99 * np.eye(3)[labels] + 0.01 / 3
        return -(target * log_softmax(hidden @ weights[2] + weights[3], axis=1)).sum(axis=1).mean()

    for weight, slope in zip(weights, gradients(weights, inputs, labels, masks), strict=True):
        for index in np.ndindex(weight.shape):
            before = loss()
            weight[index] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(slope[index], abs=1e-4)


def test_the_graph_computes_the_distance_to_the_nearest_class():
    found = through(lambda build, tap: add_mahalanobis(build, [tap], [FEATURES], LABELS), KNOWN)
    points = FEATURES / np.sqrt(np.mean(FEATURES.astype(float) ** 2, axis=1, keepdims=True))
    offsets = points[:, None] - [points[label == LABELS].mean(axis=0) for label in range(3)]
    own = offsets[np.arange(300), LABELS]
    covariance = own.T @ own / 300
    precision = np.linalg.inv(covariance + (1e-3 * np.trace(covariance) / 6 + 1e-6) * np.eye(6))
    distances = np.sqrt(np.einsum("nki,ij,nkj->nk", offsets, precision, offsets))
    wanted = distances.min(axis=1) / np.median(distances[np.arange(300), LABELS])
    assert found["mahalanobis"] == pytest.approx(wanted, rel=1e-3)


def test_dropout_samples_differ_and_agree_on_the_class():
    def add(build, tap):
        add_dropout(build, tap, FEATURES, LABELS, classes=3, rng=np.random.default_rng(0))

    logits = through(add, np.stack([tiny.RED, tiny.GREEN, tiny.BLUE]))["dropout_logits"]
    assert logits.shape == (3, 30, 3)
    assert logits.std(axis=1).min() > 0.01
    assert logits.mean(axis=1).argmax(axis=1).tolist() == [0, 1, 2]

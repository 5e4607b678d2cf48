import numpy as np
import pytest
from onnx import helper
from scipy.special import log_softmax

from demur.heads.builder import Builder
from demur.heads.mahalanobis import fit_distance
from demur.heads.perceptron import gradients
from demur.runtimes import open_runtime
from support import tiny

KNOWN, LABELS = tiny.draw(300, seed=1)
FEATURES = KNOWN[:, 0, :2].reshape(-1, 6).astype(np.float32)


def through(add_head, images, shape=()):
    """The output of a head whose features are an image's first two pixels."""
    like = helper.make_model(
        helper.make_graph([], "", [], []), opset_imports=[helper.make_opsetid("", 13)], ir_version=8
    )
    build = Builder.blank(like, shape=tiny.PREPROCESSING.shape, scope="test")
    flat = build.op("Flatten", build.op("Cast", "pixels", to=1))
    build.output("head", add_head(build, build.op("Gather", flat, np.arange(6), axis=1)), shape)
    return open_runtime(build.model.SerializeToString(), device="cpu").run(images)["head"]


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(4, 5), 5, (5, 3), 3]]
    inputs, labels = rng.normal(size=(6, 4)), rng.integers(3, size=6)

    def loss():
        hidden = np.maximum(inputs @ weights[0] + weights[1], 0)
        target = 0.99 * np.eye(3)[labels] + 0.01 / 3
        return -(target * log_softmax(hidden @ weights[2] + weights[3], axis=1)).sum(axis=1).mean()

    for weight, slope in zip(weights, gradients(weights, inputs, labels), strict=True):
        for index in np.ndindex(weight.shape):
            before = loss()
            weight[index] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(slope[index], abs=1e-4)


def test_the_graph_computes_the_distance_to_the_nearest_class():
    found = through(fit_distance(FEATURES, LABELS, share=1).add_to, KNOWN)
    points = FEATURES / np.linalg.norm(FEATURES.astype(float), axis=1, keepdims=True)
    offsets = points[:, None] - [points[label == LABELS].mean(axis=0) for label in range(3)]
    own = offsets[np.arange(300), LABELS]
    covariance = own.T @ own / 300
    precision = np.linalg.inv(covariance + (1e-3 * np.trace(covariance) / 6 + 1e-9) * np.eye(6))
    distances = np.sqrt(np.einsum("nki,ij,nkj->nk", offsets, precision, offsets))
    wanted = distances.min(axis=1) / np.median(distances[np.arange(300), LABELS])
    assert found == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("spread", [1, 1000])
def test_the_nearest_distance_is_the_least_of_all_however_far_apart_the_classes(spread):
    noise = np.random.default_rng(0).normal(size=FEATURES.shape)
    features = (spread * FEATURES[:3][np.arange(300) % 3] + 20 * noise).astype(np.float32)
    fitted = fit_distance(features, np.arange(300) % 3, share=1)
    points = FEATURES / np.linalg.norm(FEATURES.astype(float), axis=1, keepdims=True)
    white = (points - fitted.origin) @ fitted.whitening
    least = np.linalg.norm(white[:, None] - fitted.centres, axis=2).min(axis=1)
    assert through(fitted.add_to, KNOWN) == pytest.approx(least, rel=1e-2)


def test_each_end_gives_a_typical_image_its_share():
    ends = [fit_distance(FEATURES, LABELS, share=share) for share in (0.3, 0.7)]
    medians = [np.median(through(each.add_to, KNOWN)) for each in ends]
    # A little less, since a few images are nearer to another class than to their own.
    assert medians == pytest.approx([0.3, 0.7], rel=0.05)


def test_with_fewer_images_than_features_new_known_images_stay_near():
    vectors = np.random.default_rng(0).normal(1, 1, (60, 400)).astype(np.float32)
    fitted = fit_distance(vectors[:20], np.zeros(20, int), share=1)
    points = vectors[20:] / np.linalg.norm(vectors[20:], axis=1, keepdims=True)
    assert np.linalg.norm((points - fitted.origin) @ fitted.whitening, axis=1).max() < 6

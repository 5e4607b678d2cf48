import numpy as np
import pytest
from onnx import helper
from scipy.special import log_softmax

from demur.heads.builder import Builder
from demur.heads.mahalanobis import fit_mahalanobis
from demur.heads.perceptron import gradients
from demur.heads.quality import add_mean_colour, fit_quality
from demur.runtimes import open_runtime
from demur.scores.quality import FOREIGN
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
    found = through(fit_mahalanobis([FEATURES], LABELS)[-1].add_to, KNOWN)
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
    fitted = fit_mahalanobis([features], np.arange(300) % 3)[-1]
    points = FEATURES / np.linalg.norm(FEATURES.astype(float), axis=1, keepdims=True)
    white = (points - fitted.origin) @ fitted.whitening
    least = np.linalg.norm(white[:, None] - fitted.centres, axis=2).min(axis=1)
    assert through(fitted.add_to, KNOWN) == pytest.approx(least, rel=1e-2)


def test_each_end_gives_a_typical_image_its_share():
    ends = fit_mahalanobis([FEATURES, FEATURES], LABELS, first_share=0.3)
    medians = [np.median(through(ends[end].add_to, KNOWN)) for end in (0, -1)]
    # A little less, since a few images are nearer to another class than to their own.
    assert medians == pytest.approx([0.3, 0.7], rel=0.05)


def test_with_fewer_images_than_features_new_known_images_stay_near():
    vectors = np.random.default_rng(0).normal(1, 1, (60, 400)).astype(np.float32)
    fitted = fit_mahalanobis([vectors[:20]], np.zeros(20, int))[-1]
    points = vectors[20:] / np.linalg.norm(vectors[20:], axis=1, keepdims=True)
    assert np.linalg.norm((points - fitted.origin) @ fitted.whitening, axis=1).max() < 6


def test_the_mean_colour_keeps_darkness_apart_from_tint():
    images = np.stack([tiny.flat(each) for each in [(199, 99, 49), (99, 49, 24)]]).astype(np.uint8)
    found = through(lambda build, _: add_mean_colour(build), images, [3])
    assert found == pytest.approx(np.log([[100, 2, 0.5], [50, 2, 0.5]]), abs=1e-4)


def test_real_outliers_teach_the_quality_head_what_is_foreign():
    def read(batches):
        return np.vstack([batch[:, 0, :2].reshape(-1, 6) for batch in batches]).astype(np.float32)

    data = tiny.labelled(90, seed=2)
    reds = data.pixels(np.flatnonzero(data.labels == 0))
    others = data.subset(np.flatnonzero(data.labels != 0))

    def foreign_logit(outliers):
        rng = np.random.default_rng(0)
        known = read(others.batches())
        head = fit_quality(others, known, read, max_copies=40, outliers=outliers, rng=rng)
        return log_softmax(through(head.add_to, reds, [3]), axis=1)[:, FOREIGN].mean()

    assert foreign_logit(reds) > max(foreign_logit(None), np.log(0.5))

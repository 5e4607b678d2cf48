"""The posterior behind C_k, on Gaussian classes whose true logits are known."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from demur.heads.builder import Builder
from demur.heads.posterior import SAMPLES, Readings, fit_posterior
from demur.runtimes import open_runtime
from demur.scores import dropout
from demur.scores.ranking import auroc

CLASSES, WIDTH = 6, 24
CENTRES = 2.7 * np.eye(CLASSES, WIDTH)


def draw(counts, seed, width=WIDTH):
    labels = np.repeat(np.arange(CLASSES), counts)
    features = np.random.default_rng(seed).normal(size=(len(labels), width))
    features[:, :WIDTH] += CENTRES[labels]
    logits = features[:, :WIDTH] @ CENTRES.T + np.log(np.bincount(labels) * CLASSES / len(labels))
    return Readings(labels, features, logits, np.ones(len(labels)))


def fit(counts=200, *, width=WIDTH, logit_scale=1):
    known, tune = draw(counts, 1, width), draw(100, 2, width)
    tune = tune._replace(logits=logit_scale * tune.logits)
    rng = np.random.default_rng(0)
    return fit_posterior(known.features, logit_scale * known.logits, tune, rng=rng)


def samples(posterior, images):
    widening = np.clip(images.distances**2, posterior.near, posterior.far)[:, None]
    moves = widening * (images.features @ posterior.weights + posterior.bias)
    return posterior.sharpness * images.logits[:, None] + moves.reshape(-1, SAMPLES, CLASSES)


def uncertainty(posterior, images):
    return dropout.score({"dropout_logits": samples(posterior, images)}).uncertainty


def test_the_samples_lie_around_the_calibrated_logits():
    images = draw(5, 3)
    found = samples(fit(logit_scale=2), images._replace(logits=2 * images.logits))
    assert found.mean(axis=1) == pytest.approx(images.logits, rel=0.15)


@pytest.mark.parametrize("width", [WIDTH, 300])
def test_c_k_names_the_rival_class_and_adds_up_to_the_mutual_information(width):
    images = draw(200, 3, width)
    parts = uncertainty(fit(width=width), images)
    c, guess = parts.per_class.c.copy(), images.logits.argmax(axis=1)
    # Above 1.05, so that a spread shrunk to nothing fails.
    assert 1.05 < np.median(c.sum(axis=1) / parts.epistemic) < 1.2
    c[np.arange(len(c)), guess] = -1
    assert np.mean(c.argmax(axis=1) == images.logits.argsort(axis=1)[:, -2]) > 0.75


def test_a_class_with_a_tenth_of_the_images_is_the_least_settled():
    images = draw(50, 3)

    def relative_spread(counts):
        spread = samples(fit(counts), images).std(axis=1).mean(axis=0)
        return spread[0] / spread[1:].mean()

    assert relative_spread([40, *[400] * 5]) > 1.15 * relative_spread(400)


def test_distant_images_are_more_uncertain_though_their_logits_are_the_same():
    posterior, near = fit(), draw(100, 3)
    far = near._replace(distances=3 * near.distances)
    negatives, positives = (uncertainty(posterior, each).epistemic for each in (near, far))
    assert auroc(negatives=negatives, positives=positives) > 0.95


@pytest.mark.parametrize("opset", [9, 18])
def test_the_graph_gives_the_same_samples(opset):
    like = helper.make_model(
        helper.make_graph([], "", [], []),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=8,
    )
    build, posterior = Builder.blank(like, shape=(4, 4), scope="test"), fit()
    flat = build.op(
        "Div", build.op("Flatten", build.op("Cast", "pixels", to=TensorProto.FLOAT)), 64.0
    )
    features = build.op("Gather", flat, np.arange(WIDTH), axis=1)
    logits, distance = build.op("MatMul", features, CENTRES.T), build.op("Gather", flat, 0, axis=1)
    added = posterior.add_to(build, features, logits=logits, distance=distance, classes=CLASSES)
    build.output("samples", added, [SAMPLES, CLASSES])
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4, 3), dtype=np.uint8)
    found = open_runtime(build.model.SerializeToString(), device="cpu").run(pixels)["samples"]
    inputs = pixels.reshape(20, -1)[:, :WIDTH] / 64
    wanted = samples(posterior, Readings(None, inputs, inputs @ CENTRES.T, inputs[:, 0]))
    assert found == pytest.approx(wanted, abs=1e-3)

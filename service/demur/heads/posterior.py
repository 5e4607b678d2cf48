"""The sampled predictions behind C_k: a Laplace posterior over a classifier's last layer.

The samples lie around the classifier's own logits. A class's weights vary most in the directions
that few of its images have settled. The last layer cannot know what the backbone has never seen,
so the samples also widen with the Mahalanobis distance.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from demur.encoders.encoder import EMBEDDING, LOGITS
from demur.heads.builder import Builder
from demur.heads.job import HeadJob
from demur.heads.mahalanobis import DISTANCE
from demur.schema.arrays import Floats, Ints, Vectors
from demur.scores import dropout
from demur.scores.numerics import best_temperature, softmax

SAMPLES = 30
_MAX_WIDTH = 128
_MAX_TUNE_IMAGES = 1000
_SPREADS = np.geomspace(2, 1 / 16, 21)
# Beyond this the samples already disagree entirely, and float32 would lose their digits.
_MAX_WIDENING = 8
# How far the sum of C_k may exceed the mutual information that it expands, for the median image.
_MAX_EXCESS = 1.15


class Posterior(NamedTuple):
    """Its samples are `sharpness * logits + widening * (features @ weights + bias)`, where
    `widening` is the squared distance, kept between `near` and `far`."""

    weights: Floats
    bias: Floats
    sharpness: float
    near: float
    far: float

    def add_to(
        self, build: Builder, features: str, *, logits: str, distance: str | None, classes: int
    ) -> str:
        moves = build.dense(features, self.weights, self.bias)
        if distance:
            squared = build.op("Reshape", build.op("Mul", distance, distance), [-1, 1])
            moves = build.op("Mul", moves, build.clip(squared, self.near, self.far))
        moves = build.op("Reshape", moves, [-1, len(self.bias) // classes, classes])
        centre = build.op("Reshape", build.op("Mul", logits, self.sharpness), [-1, 1, classes])
        return build.op("Add", centre, moves)


class Readings(NamedTuple):
    """What the classifier gives for some labelled images."""

    labels: Ints
    features: Vectors
    logits: Vectors
    distances: Vectors


def add_posterior(job: HeadJob, *, samples: int = SAMPLES, mask_seed: int = 0) -> bool:
    encoder, tune = job.encoder, job.tune
    if not encoder.layers or LOGITS not in encoder.outputs:
        return False
    features = EMBEDDING if EMBEDDING in encoder.outputs else encoder.layers[-1]
    distance = next((each.name for each in job.build.graph.output if each.name == DISTANCE), None)
    found = job.reader([features, LOGITS, *filter(None, [distance])])(tune.batches())
    # Without a distance, every image counts as typical.
    held_out = Readings(tune.labels, *found, *[np.ones(len(tune), np.float32)] * (not distance))
    known = job.known[features], job.known[LOGITS]
    add_samples(
        job.build, features, *known, held_out, distance=distance, samples=samples, seed=mask_seed
    )
    return True


def add_samples(
    build: Builder,
    tensor: str,
    features: Vectors,
    logits: Vectors,
    held_out: Readings,
    *,
    distance: str | None,
    samples: int = SAMPLES,
    seed: int = 0,
) -> None:
    """`features` are the values of `tensor` for the images that the logits were fitted on."""
    rng, classes = np.random.default_rng(seed), logits.shape[1]
    posterior = fit_posterior(features, logits, held_out, samples=samples, rng=rng)
    posterior.add_to(build, tensor, logits=LOGITS, distance=distance, classes=classes)
    build.output_last("dropout_logits", [samples, classes])


def fit_posterior(
    features: Vectors, logits: Vectors, tune: Readings, *, samples: int = SAMPLES, rng: Generator
) -> Posterior:
    """Take the curvature from `features` and `logits`, and fit the rest on `tune`.

    The backbone's own uncertainty is left out, so the last layer's is too small. The spread is
    therefore the widest at which C_k, a second-order expansion, still holds on `tune`.
    """
    sharpness = 1 / best_temperature(softmax(tune.logits.astype(float)), tune.labels)[1]
    shares = softmax(sharpness * logits.astype(float))
    weights, bias = _draw(features.astype(float), shares, samples, rng)
    near = max(float(np.quantile(tune.distances, 0.95)) ** 2, 1e-6)
    rows = slice(None, None, 1 + len(tune.labels) // _MAX_TUNE_IMAGES)
    features, logits, distances = tune.features[rows], tune.logits[rows], tune.distances[rows]
    widening = np.clip(distances[:, None] ** 2 / near, 1, _MAX_WIDENING)
    moves = (widening * (features @ weights + bias)).reshape(len(logits), samples, -1)
    for spread in _SPREADS:
        scores = dropout.score({"dropout_logits": sharpness * logits[:, None] + spread * moves})
        assert scores.uncertainty is not None
        excess = scores.details["c_sum"] - _MAX_EXCESS * scores.uncertainty.epistemic
        if np.median(excess) < 1e-9:
            break
    scale = spread / near
    return Posterior(scale * weights, scale * bias, sharpness, near, _MAX_WIDENING * near)


def _draw(features: Floats, shares: Floats, samples: int, rng: Generator) -> tuple[Floats, Floats]:
    """Draw changes to the weights and the bias, as (features, samples x classes) and one such row.

    Classes are independent, under a unit Gaussian prior on features of unit mean square length.
    The draws come in opposite pairs, so that they leave the mean logits where they are.
    """
    mean, width = features.mean(axis=0), features.shape[1]
    # A random projection keeps the angles between images, and the cost of each class bounded.
    basis = np.eye(width) if width <= _MAX_WIDTH else rng.standard_normal((width, _MAX_WIDTH))
    inputs = (features - mean) @ basis
    length = np.sqrt(np.square(inputs).sum(axis=1).mean()) + 1e-6
    inputs = np.column_stack([inputs / length, np.ones(len(inputs))])
    draws = []
    for share in shares.T:
        precision = (inputs.T * share * (1 - share)) @ inputs + np.eye(inputs.shape[1])
        noise = rng.standard_normal((len(precision), (samples + 1) // 2))
        half = np.linalg.solve(np.linalg.cholesky(precision).T, noise)
        draws.append(np.hstack([half, -half])[:, :samples])
    changes = np.stack(draws, axis=2).reshape(inputs.shape[1], -1)
    weights = basis @ changes[:-1] / length
    return weights, changes[-1] - mean @ weights

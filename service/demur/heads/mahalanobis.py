"""The Mahalanobis distance to the nearest class, at a network's first and last layers.

The last layer knows what the classes look like, and is nearly blind to colour and noise. The
first is the reverse. Its smaller share lets a drifting stain or camera show in the p-values.
"""

from typing import NamedTuple

import numpy as np

from demur.heads.builder import Builder
from demur.heads.job import HeadJob
from demur.schema.arrays import Floats, Ints, Vectors

DISTANCE = "mahalanobis"
FIRST_SHARE = 0.2
_SHRINKAGE = 0.001


class ClassDistance(NamedTuple):
    """The nearest of `centres` is the one with the largest `white @ centres.T + offsets`."""

    origin: Floats
    whitening: Floats
    centres: Floats
    offsets: Floats

    def add_to(self, build: Builder, value: str) -> str:
        if len(self.origin) > 2:
            length = build.reduce("ReduceL2", value, 1, keep=True)
            value = build.op("Div", value, build.op("Add", length, 1e-12))
        white = build.op("MatMul", build.op("Sub", value, self.origin), self.whitening)
        closeness = build.dense(white, self.centres.T, self.offsets)
        centre = build.op("Gather", self.centres, build.op("ArgMax", closeness, axis=1, keepdims=0))
        return build.reduce("ReduceL2", build.op("Sub", white, centre), 1)


def add_distance(job: HeadJob, *, first_stage_share: float = FIRST_SHARE) -> bool:
    """The two ends' distances are summed, to about 1 for a typical image."""
    if not (layers := job.encoder.layers):
        return False
    share = first_stage_share if len(layers) > 1 else 0
    ends = [
        fit_distance(job.known[layer], job.sample.labels, share=part).add_to(job.build, layer)
        for layer, part in {layers[0]: share, layers[-1]: 1 - share}.items()
        if part
    ]
    if len(ends) > 1:
        job.build.op("Add", *ends)
    job.build.output_last(DISTANCE, [])
    return True


def fit_distance(
    vectors: Vectors, labels: Ints, *, share: float = 0, **ridge: float
) -> ClassDistance:
    """Fit one layer. With a `share`, it is scaled so that a typical image is that far away."""
    points = vectors.astype(np.float64)
    if vectors.shape[1] > 2:  # Fewer numbers than that say little by their direction alone.
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-12
    present, member = np.unique(labels, return_inverse=True)
    means = np.stack([points[labels == label].mean(axis=0) for label in present])
    residuals = points - means[member]
    whitening = fit_whitening(residuals, **ridge)
    if share:
        whitening *= share / max(np.median(np.linalg.norm(residuals @ whitening, axis=1)), 1e-3)
    # Centred, so that float32 does not subtract large, nearly equal numbers.
    origin = means.mean(axis=0)
    centres = (means - origin) @ whitening
    return ClassDistance(origin, whitening, centres, -(centres**2).sum(axis=1) / 2)


def fit_whitening(
    residuals: Floats, *, shrinkage: float = _SHRINKAGE, floor: float = 1e-9
) -> Floats:
    """The matrix that gives `residuals` a variance of about 1 in every direction."""
    count, width = residuals.shape
    covariance = residuals.T @ residuals / count
    # A few hundred images leave most directions of a wide layer unmeasured, so it shrinks more.
    ridge = max(0.05 * width / count, shrinkage) * covariance.diagonal().mean() + floor
    return np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(width))).T

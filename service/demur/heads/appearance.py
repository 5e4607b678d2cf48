"""How far a picture's colours and textures are from the known ones, judged by its pixels alone.

A network keeps what tells its classes apart, and may drop all that marks a picture as foreign.
This head owes it nothing. It reads a grid of tiny patches through random filters, averages their
responses over the centre and over the rim, and takes a Mahalanobis distance of those means.
"""

import numpy as np
from numpy.random import Generator
from onnx import TensorProto

from demur.datasets.synthetic.spoilt import soften
from demur.heads.job import HeadJob
from demur.heads.mahalanobis import fit_whitening
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Floats, Ints, Pixels
from demur.scores.appearance import APPEARANCE, RARE

# Three times as many patches found hardly more foreign pictures, and each costs serving time.
_GRID, _FILTERS = 8, 48
_CENTRE_SHARE = 0.3
_MAX_COPIES = 400


def add_appearance(job: HeadJob) -> bool:
    """Scaled so that a share `RARE` of the known images score above 1."""
    build, data, rng = job.build, job.sample, np.random.default_rng([job.seed, 3])
    height, width = data.store.shape[1:3]
    places, shares = _patches(height, width)
    some = data.pixels(rng.permutation(len(data))[: min(1 + len(data) // 4, _MAX_COPIES)])
    weights, bias = _filters(some.reshape(len(some), -1, 3)[:, places].reshape(-1, 9), rng)

    pixels = build.op("Reshape", INPUT_NAME, [-1, height * width, 3])
    patches = build.op("Reshape", build.op("Gather", pixels, places, axis=1), [-1, 9])
    responses = build.dense(build.op("Cast", patches, to=TensorProto.FLOAT), weights, bias)
    responses = build.op("Reshape", build.op("Relu", responses), [-1, _GRID**2, _FILTERS])
    means = build.op("Sqrt", build.op("MatMul", shares, responses))
    means = build.op("Reshape", means, [-1, len(shares) * _FILTERS])

    read = job.reader([means])
    # What another encoder or resampler does to a known picture must not make it foreign.
    softened = np.stack([soften(image, rng.random(), rng) for image in some])
    known = read(data.batches())[0].astype(np.float64)
    both = np.vstack([known, *read([softened])])
    centre = both.mean(axis=0)
    whitening = fit_whitening(both - centre, shrinkage=0.01, floor=1e-6)
    distances = np.linalg.norm((known - centre) @ whitening, axis=1)
    whitening /= max(np.quantile(distances, 1 - RARE), 1)
    build.reduce("ReduceL2", build.dense(means, whitening, -centre @ whitening), 1)
    build.output_last(APPEARANCE, [])
    return True


def _patches(height: int, width: int) -> tuple[Ints, Floats]:
    """Where the patches' pixels are, and each patch's share in the centre's and the rim's mean.

    A patch is a pixel, one to its right and one below it.
    """
    step = max(min(height, width) // 28, 1)
    rows, columns = (np.linspace(0, side - 1 - step, _GRID).round() for side in (height, width))
    corners = (rows[:, None] * width + columns).reshape(-1, 1)
    squares = np.linspace(-1, 1, _GRID) ** 2
    radii = (squares[:, None] + squares).ravel().round(6)
    central = radii <= np.quantile(radii, _CENTRE_SHARE)
    shares = np.stack([each / each.sum() for each in (central, ~central)])
    return (corners + np.array([0, step, step * width])).ravel().astype(np.int64), shares


def _filters(patches: Pixels, rng: Generator) -> tuple[Floats, Floats]:
    """Random directions, each with a threshold that some of the known `patches` pass.

    The directions are drawn after whitening, or brightness would drown tint and texture.
    """
    whitening = fit_whitening(patches - patches.mean(axis=0), shrinkage=0.03, floor=1)
    weights = whitening @ rng.standard_normal((len(whitening), _FILTERS))
    weights /= (patches @ weights).std(axis=0) + 0.01
    ranks = (rng.uniform(0.05, 0.95, _FILTERS) * len(patches)).astype(int)
    return weights, -np.sort(patches @ weights, axis=0)[ranks, np.arange(_FILTERS)]

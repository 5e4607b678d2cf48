"""The sampled predictions behind C_k, for a model that was trained without them."""

import numpy as np
from numpy.random import Generator

from demur.heads.perceptron import Perceptron, dropout_masks, fit_perceptron
from demur.schema.arrays import Ints, Vectors

SAMPLES = 30
_RATE = 0.4
_WIDTH = 128


def fit_dropout(features: Vectors, labels: Ints, *, classes: int, rng: Generator) -> Perceptron:
    """Fit a head whose last layer gives all samples side by side, each under one fixed mask."""
    head = fit_perceptron(features, labels, width=_WIDTH, classes=classes, dropout=_RATE, rng=rng)
    masks = dropout_masks(SAMPLES, _WIDTH, rate=_RATE, rng=rng)
    last = np.hstack([mask[:, None] * head.last for mask in masks])
    return head._replace(last=last, last_bias=np.tile(head.last_bias, SAMPLES))

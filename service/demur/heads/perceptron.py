"""A classifier with one hidden layer, fitted in NumPy."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from demur.heads.builder import Builder
from demur.schema.arrays import Ints, Vectors

_BATCH = 128
_EPOCHS = 30
_MIN_STEPS = 200
_RATE = 3e-3
_DECAY = 0.1
# Keeps the head from leaning on differences as small as a re-encoding or int8 rounding makes.
_NOISE = 0.1


class Perceptron(NamedTuple):
    """Its logits are `relu((inputs - mean) @ first + first_bias) @ last + last_bias`."""

    mean: Vectors
    first: Vectors
    first_bias: Vectors
    last: Vectors
    last_bias: Vectors

    def add_to(self, build: Builder, value: str) -> str:
        hidden = build.dense(build.op("Sub", value, self.mean), self.first, self.first_bias)
        return build.dense(build.op("Relu", hidden), self.last, self.last_bias)


def fit_perceptron(
    inputs: Vectors, labels: Ints, *, width: int, classes: int, rng: Generator
) -> Perceptron:
    """Minimise smoothed cross-entropy with AdamW. `width` is that of the hidden layer."""
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
    # A channel that is dead in these images must not blow up when it fires in another.
    scale = 1 / (spread + 0.01 * spread.mean() + 1e-12)
    inputs = (inputs - mean) * scale
    weights = [
        each.astype(np.float32)
        for fan_in, fan_out in ((len(mean), width), (width, classes))
        for each in (rng.normal(0, fan_in**-0.5, (fan_in, fan_out)), np.zeros(fan_out))
    ]
    moments = [(np.zeros_like(each), np.zeros_like(each)) for each in weights]
    # Drawing new noise at every step would take longer than the rest of the fit.
    noise = _NOISE * rng.standard_normal((16 * _BATCH, len(mean)), np.float32)
    steps = max(_EPOCHS * len(inputs) // _BATCH, _MIN_STEPS)
    for step in range(1, steps + 1):
        rows = rng.integers(len(inputs), size=_BATCH)
        batch = inputs[rows] + noise[rng.integers(len(noise), size=_BATCH)]
        slopes = gradients(weights, batch, labels[rows])
        rate = _RATE * (1 - step / steps)
        for weight, slope, (drift, square) in zip(weights, slopes, moments, strict=True):
            drift += 0.1 * (slope - drift)
            square += 0.01 * (slope**2 - square)
            move = drift / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            weight -= rate * (move + _DECAY * weight)
    # The first layer takes over the scaling. Centring there too would cost float32 digits.
    return Perceptron(mean, scale[:, None] * weights[0], *weights[1:])


def gradients(
    weights: list[Vectors], inputs: Vectors, labels: Ints, smoothing: float = 0.01
) -> list[Vectors]:
    """Return the gradient of the mean cross-entropy for each of `weights`."""
    first, first_bias, last, last_bias = weights
    hidden = np.maximum(inputs @ first + first_bias, 0)
    logits = hidden @ last + last_bias
    # The floor keeps float32 clear of denormal numbers, which are many times slower.
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
    error = odds / odds.sum(axis=1, keepdims=True) - smoothing / logits.shape[1]
    error[np.arange(len(labels)), labels] -= 1 - smoothing
    error /= len(labels)
    back = error @ last.T * (hidden > 0)
    return [inputs.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)]

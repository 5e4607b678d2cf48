"""Finds turned, mirrored, re-encoded and nearly identical copies among images.

Distinct images of one data set look much alike, so plain similarity cannot tell a copy. What they
have in common is first scaled down, by whitening grey thumbnails. That leaves each image's own
detail, which only its copies share.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from demur.schema.arrays import Ints, Pixels

_Array = NDArray[np.float32]

_SIDE, _LEAST_SIDE = 16, 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as JPEG, which blurs colour more than this
_NOISE, _NOISE_SHARE = 1.0, 0.02
"""Detail may be an encoder's if its variance is under this, or under this share of the mean."""
_SURE, _LIKELY = 0.98, 0.8
"""How well two images' details correlate. An encoder disturbs a small image's, but hardly moves the
means of its large blocks, so a likely pair is a copy if those differ by under `_MOST_SHIFT`."""
_BLOCKS, _MOST_SHIFT = 4, 1.0
_MOST_TINT = 12
_ORDERS, _BITS = 48, 32
_CHUNK = 256


def copy_pairs(pixels: Pixels) -> Ints:
    """Return pairs of rows, (count, 2), that link each image to its copies, if through others.

    Comparing every pair would take too long. The images are sorted by random hashes that no turn
    or mirror changes, so that copies often come next to each other, and neighbours are compared.
    """
    if len(pixels) < 2 or (side := min(_SIDE, *pixels.shape[1:3])) < _LEAST_SIDE:
        return np.empty((0, 2), np.intp)
    grid = np.arange(side * side).reshape(side, side)
    turns = np.array([np.rot90(each, k).ravel() for each in (grid, grid.T) for k in range(4)])
    thumbnails, tints = _thumbnails(pixels, side)
    detail = _own_detail(thumbnails, turns)
    pairs = np.unique(np.concatenate([*_neighbours(detail, turns)]), axis=0)
    is_copy = np.abs(tints[pairs[:, 0]] - tints[pairs[:, 1]]).max(axis=1, initial=0) < _MOST_TINT
    blocks = np.kron(*[_averaging(side, _BLOCKS)] * 2)
    for start in range(0, len(pairs), _CHUNK):
        first, second = pairs[start : start + _CHUNK].T
        fits = np.einsum("nd,ntd->nt", detail[first], detail[second][:, turns])
        change = thumbnails[first] - thumbnails[second[:, None], turns[fits.argmax(axis=1)]]
        is_unmoved = (change @ blocks.T).std(axis=1) < _MOST_SHIFT
        is_copy[start : start + _CHUNK] &= fits.max(axis=1) > np.where(is_unmoved, _LIKELY, _SURE)
    return np.asarray(pairs[is_copy])


def _thumbnails(pixels: Pixels, side: int) -> tuple[_Array, _Array]:
    """Each image's grey thumbnail as a row, and its mean colour, both less their means."""
    down, across = (_averaging(length, side) for length in pixels.shape[1:3])
    thumbnails = np.empty((len(pixels), side * side), np.float32)
    colours = np.empty((len(pixels), 3), np.float32)
    for row, image in enumerate(pixels):
        small = across @ np.tensordot(down, image, 1)
        thumbnails[row], colours[row] = (small @ _LUMA).ravel(), small.mean(axis=(0, 1))
    return thumbnails - thumbnails.mean(1, keepdims=True), colours - colours.mean(1, keepdims=True)


def _averaging(length: int, side: int) -> _Array:
    """The (side, length) weights that shrink an axis by area."""
    edges = np.linspace(0, length, side + 1)[:, None]
    covered = np.clip(edges - np.arange(length), 0, 1)
    return (np.diff(covered, axis=0) * side / length).astype(np.float32)


def _own_detail(thumbnails: _Array, turns: Ints) -> _Array:
    """Whiten, alike in every orientation, to unit length. A flat image comes out shorter."""
    moments = (thumbnails.T @ thumbnails).astype(np.float64) / len(thumbnails)
    variances, axes = np.linalg.eigh(sum(moments[np.ix_(t, t)] for t in turns) / len(turns))
    scales = np.maximum(variances, max(_NOISE, _NOISE_SHARE * variances.mean())) ** -0.5
    detail = thumbnails @ (axes * scales @ axes.T).astype(np.float32)
    limit = 2 * detail.std(axis=1, keepdims=True)  # Or one shared stripe would outweigh the rest.
    detail = detail.clip(-limit, limit)
    return np.asarray(detail / np.maximum(np.linalg.norm(detail, axis=1, keepdims=True), 1))


def _neighbours(detail: _Array, turns: Ints) -> Iterator[Ints]:
    """For each of several orders, the pairs of adjacent rows that are worth comparing."""
    folded = detail[:, turns[:, np.unique(turns.min(axis=0))]].sum(axis=1)
    folded /= np.maximum(np.linalg.norm(folded, axis=1, keepdims=True), 1e-6)
    centred, rng = folded - folded.mean(axis=0), np.random.default_rng(0)
    for _ in range(_ORDERS):
        bits = centred @ rng.standard_normal((folded.shape[1], _BITS), np.float32) > 0
        order = np.argsort(np.packbits(bits, axis=1).view(">u4").ravel(), kind="stable")
        is_near = (folded[order[:-1]] * folded[order[1:]]).sum(axis=1) > 0.7
        yield np.sort(np.column_stack([order[:-1], order[1:]])[is_near], axis=1)

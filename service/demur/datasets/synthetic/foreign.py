"""Foreign pictures made from known ones or from nothing. Each takes an image and a strength."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from demur.datasets.synthetic.spoilt import Shift, any_shape, between, spoil, to_pixels
from demur.schema.arrays import Floats, Pixels


def restain(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Another stain, lamp and camera: mix the optical densities, then move the white point."""
    white = np.percentile(image, 90, axis=(0, 1)) + 1
    density = -np.log((image + 1.0) / white)
    mixing = np.eye(3) * between(0.45, 1.3, rng.random()) + rng.normal(
        0, 0.2 * rng.random(), (3, 3)
    )
    # The tint is never small, so the result cannot pass for a change of exposure.
    lamp = white * np.exp(_tint(rng) * between(0.07, 0.35, strength))
    lamp *= rng.uniform(0.65, 1.05) * min(1, 260 / lamp.max())
    return to_pixels(lamp * np.exp(-density @ mixing))


def retone(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Another laboratory's average colour and contrast, channel by channel."""
    average = image.mean(axis=(0, 1))
    contrast = between(0.4, 1.2, rng.random()) * np.exp(rng.normal(0, 0.2, 3))
    target = average * np.exp(_tint(rng) * between(0.06, 0.3, strength)) * rng.uniform(0.75, 1.1)
    return to_pixels((image - average) * contrast + target)


def recolour(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Keep the shapes and paint them from a random palette."""
    stops = np.linspace(0, 255, rng.integers(2, 6))
    palette = _colours(len(stops), rng)
    if rng.random() < 0.6:
        palette = palette[palette.sum(axis=1).argsort()]
    grey = image.mean(axis=2)
    return to_pixels(np.stack([np.interp(grey, stops, channel) for channel in palette.T], axis=2))


def scramble(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """The same colours and textures, in shuffled tiles."""
    side, tiles = len(image), round(between(3, 8, strength))
    step = max(side // tiles, 1)
    rolled = np.roll(image, rng.integers(side, size=2), axis=(0, 1))
    scrambled = rolled.copy()
    corners = [(y * step, x * step) for y in range(side // step) for x in range(side // step)]
    for (y, x), (v, u) in zip(corners, rng.permutation(corners), strict=True):
        tile = rolled[v : v + step, u : u + step]
        scrambled[y : y + step, x : x + step] = np.rot90(tile, int(rng.integers(4)))
    return scrambled


def scatter_shapes(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Overlapping shapes of all sizes, whose statistics resemble a photograph's."""
    side = 2 * len(image)
    count = round(between(3, 80, strength))
    colours = [tuple(colour) for colour in to_pixels(_colours(count + 1, rng)).tolist()]
    canvas = Image.new("RGB", (side, side), colours.pop())
    pen = ImageDraw.Draw(canvas)
    for colour, radius in zip(colours, np.geomspace(0.5, 0.04, count) * side, strict=True):
        centre = rng.normal(side / 2, side / 4, 2)
        if rng.random() < 0.5:
            pen.ellipse([*(centre - radius), *(centre + radius * rng.uniform(0.2, 1, 2))], colour)
        else:
            pen.polygon((centre + rng.normal(0, radius, (4, 2))).ravel().tolist(), colour)
    texture = _clouds(len(image), rng.uniform(0.5, 1.5), rng) * rng.uniform(0, 20)
    return to_pixels(np.asarray(canvas.reduce(2)) + texture)


def cloud(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """Coloured noise, from nearly flat to rough."""
    field = _clouds(len(image), rng.uniform(0.8, 2.5), rng)
    return to_pixels(_colours(1, rng) + field * between(3, 80, strength))


def cut_out(image: Pixels, strength: float, rng: Generator) -> Pixels:
    """The usual background and tones, around a subject of another shape: blobs or ribbons."""
    side = len(image)
    background = np.median([image[0], image[-1], image[:, 0], image[:, -1]], axis=(0, 1))
    tones = image.reshape(-1, 3)
    tone = tones[
        np.abs(tones - background).sum(axis=1).argsort()[int(len(tones) * rng.uniform(0.8, 1))]
    ]
    field = _clouds(side, rng.uniform(2.5, 4), rng)[:, :, :1]
    depth = field if rng.random() < 0.4 else between(0.2, 0.7, strength) - np.abs(field)
    along = np.linspace(-1, 1, side)
    inside = rng.uniform(0.6, 1.1) - np.hypot(along[:, None], along)[:, :, None]
    cover = np.clip(side / 5 * np.minimum(depth, 2 * inside), 0, 1)
    return to_pixels(background + cover * (tone - background))


def _tint(rng: Generator) -> Floats:
    """A unit change of colour that leaves brightness alone."""
    tint: Floats = np.cos(rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3) / np.sqrt(1.5)
    return tint


def _colours(count: int, rng: Generator) -> Floats:
    """Mostly muted and alike, as in a real scene."""
    lightness = rng.uniform(0, 255, (count, 1)) * rng.uniform(0.3, 1) + rng.uniform(0, 40)
    chroma = rng.normal(0, 0.4 * rng.random(), (count, 3)) + rng.normal(0, 0.15, 3)
    colours: Floats = lightness * np.exp(chroma)
    return colours


def _clouds(side: int, slope: float, rng: Generator) -> Floats:
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    frequency[0, 0] = np.inf
    spectrum = np.fft.rfft2(rng.normal(size=(3, side, side))) / frequency**slope
    planes = np.fft.irfft2(spectrum, (side, side)).transpose(1, 2, 0)
    field = planes[:, :, :1] + rng.random() * planes
    clouds: Floats = field / (field.std() + 1e-9)
    return clouds


_STRANGERS: list[tuple[Shift, float]] = [
    (restain, 0.32),
    (retone, 0.28),
    (recolour, 0.1),
    (scramble, 0.06),
    (scatter_shapes, 0.18),
    (cloud, 0.06),
]


# Among grey images any colour is a giveaway, from which a head would learn nothing else.
_GREY_STRANGERS: list[tuple[Shift, float]] = [
    (scramble, 0.25),
    (scatter_shapes, 0.3),
    (cut_out, 0.35),
    (cloud, 0.1),
]
_GREY_SHARE = 0.8


@any_shape
def make_foreign(image: Pixels, rng: Generator) -> Pixels:
    """A foreign picture. Many are spoilt as well, because a retake would not help those."""
    grey = (image == image[:, :, :1]).all() and rng.random() < _GREY_SHARE
    kinds, shares = zip(*(_GREY_STRANGERS if grey else _STRANGERS), strict=True)
    kind = kinds[rng.choice(len(kinds), p=shares)]
    foreign: Pixels = kind(image, rng.random(), rng)
    if kind is not scramble and rng.random() < 0.45:
        foreign = spoil(foreign, rng)
    return foreign[:, :, :1].repeat(3, axis=2) if grey else foreign

"""What a quality head learns from, besides the known images themselves."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator

from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.spoilt import soften, spoil
from demur.schema.arrays import Pixels
from demur.scores.quality import FOREIGN, KNOWN, SPOILT


def altered_copies(
    data: LabelledImages, *, count: int, batch: int, rng: Generator
) -> list[tuple[Iterator[Pixels], int]]:
    """Batches of each kind, with their label. `count` are foreign, and fewer of the other kinds."""

    def altered(alter: Callable[[Pixels, Generator], Pixels], count: int) -> Iterator[Pixels]:
        for rows in np.array_split(rng.integers(len(data), size=count), 1 + count // batch):
            yield np.stack([alter(image, rng) for image in data.pixels(rows)])

    return [
        (altered(lambda image, rng: soften(image, rng.random(), rng), count // 2), KNOWN),
        (altered(spoil, 3 * count // 4), SPOILT),
        (altered(make_foreign, count), FOREIGN),
    ]

"""Tells a new frame from one that a stalled camera sends again, with or without fresh noise."""

import numpy as np
from PIL import Image

from demur.schema.arrays import Floats, Pixels

_SIDE = 8  # Coarse enough to average a sensor's or an encoder's noise away.
_MOST_LEVELS, _MOST_OF_CONTRAST = 2.0, 0.1


class ShownFrames:
    """The different frames of one series so far."""

    def __init__(self) -> None:
        self._thumbnails: list[Floats] = []

    def is_repeat(self, pixels: Pixels) -> bool:
        """Remembers the frame if it is new."""
        small = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BOX)
        thumbnail = np.asarray(small, float)
        # Dark frames differ by few levels, even when they show different things.
        allowed = min(_MOST_LEVELS, _MOST_OF_CONTRAST * float(thumbnail.std()))
        if any(np.mean((thumbnail - each) ** 2) <= allowed**2 for each in self._thumbnails):
            return True
        self._thumbnails.append(thumbnail)
        return False

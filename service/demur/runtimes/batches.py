"""The few batch sizes that a GPU is given.

cuDNN plans each convolution for one shape, and planning takes far longer than the padding does.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.runtimes.base import Runtime
from demur.schema.arrays import Outputs, Pixels

# A full batch of the server, or of `predict_many`, is 32 images, and needs no padding.
_SIZES = (2, 8, 32, 128)
# Enough to keep a large card busy, and little enough for a small one's memory.
_MOST_PIXELS = 1 << 22


def cuda_sizes(shape: Sequence[int]) -> list[int]:
    """The sizes for images of this height and width, smallest first.

    >>> cuda_sizes((56, 56)), cuda_sizes((224, 224))
    ([2, 8, 32, 128], [2, 8, 32])
    """
    return [size for size in _SIZES if size * shape[0] * shape[1] <= _MOST_PIXELS] or [1]


@dataclass
class Padded:
    """Fills each batch up to the next of `cuda_sizes`, and runs it on that size's runtime."""

    runtime_for: Callable[[int], Runtime]
    """Is given the size's place in that list."""
    device: str = "cuda"

    def run(self, pixels: Pixels) -> Outputs:
        sizes, parts = cuda_sizes(pixels.shape[1:]), []
        for batch in np.split(pixels, range(sizes[-1], len(pixels), sizes[-1])):
            rank = bisect_left(sizes, len(batch))
            outputs = self.runtime_for(rank).run(batch[np.arange(sizes[rank]) % len(batch)])
            parts.append({name: array[: len(batch)] for name, array in outputs.items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

"""Room for arrays that may not fit in memory."""

import math
import os
import tempfile
from pathlib import Path

import numpy as np

from demur.schema.arrays import Pixels
from demur.schema.errors import DatasetError

MEMORY_BUDGET = 1 << 30


def allocate(shape: tuple[int, ...], *, memory_budget: int, cache_dir: Path | None) -> Pixels:
    """Return uint8 memory or, past the budget, a nameless file that vanishes with the process."""
    size = math.prod(shape)
    if size <= memory_budget:
        return np.empty(shape, np.uint8)
    try:
        if cache_dir:
            cache_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_dir) as file:
            if hasattr(os, "posix_fallocate"):  # Else a full disk kills the process on a write.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, np.uint8, "r+", shape=shape)
    except OSError as error:
        raise DatasetError(
            f"Cannot cache {size / 1e9:.2f} GB of pixels in "
            f"{str(cache_dir or tempfile.gettempdir())!r}: {error.strerror}. "
            + ("Free some space there." if cache_dir else "Free some space, or set TMPDIR.")
        ) from error

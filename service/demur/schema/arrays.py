"""Names for the arrays that pass between layers."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB, channels last: (height, width, 3), or (batch, height, width, 3)."""
Floats: TypeAlias = NDArray[np.float64]
Vectors: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Names: TypeAlias = NDArray[np.object_]
Outputs: TypeAlias = Mapping[str, NDArray[Any]]
"""A graph's outputs by name, each with the batch as its first axis."""

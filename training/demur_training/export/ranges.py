"""Measures the tensors that int8 will round.

Every range is fixed at export. Ranges measured at run time would make an image's answer depend on
the others in its batch.
"""

from typing import NamedTuple

import numpy as np
from onnx import ModelProto

from demur.encoders.graphs import Session, part
from demur.schema.arrays import Pixels, Vectors


class Range(NamedTuple):
    """One value for each channel."""

    low: Vectors
    high: Vectors
    mean: Vectors


def channel_ranges(
    model: ModelProto, names: list[str], samples: Pixels, *, axis: int
) -> dict[str, Range]:
    runtime, seen = Session(part(model, names)), []
    for image in samples:
        outputs = runtime.run(image[None])
        maps = [outputs[name].swapaxes(axis, -1) for name in names]
        tables = [each.reshape(-1, each.shape[-1]) for each in maps]
        seen.append([[each.min(axis=0), each.max(axis=0), each.mean(axis=0)] for each in tables])
    return {
        name: Range(each[:, 0].min(axis=0), each[:, 1].max(axis=0), each[:, 2].mean(axis=0))
        for name, each in zip(names, map(np.array, zip(*seen, strict=True)), strict=True)
    }

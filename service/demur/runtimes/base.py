"""The interface of a runtime, and a run that checks its outputs."""

from typing import Protocol

import numpy as np

from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import InferenceError

INPUT_NAME = "pixels"


class Runtime(Protocol):
    device: str
    """The device really in use: "cpu" or "cuda"."""

    def run(self, pixels: Pixels) -> Outputs:
        """Run one batch. Safe to call from several threads."""


def run_checked(runtime: Runtime, pixels: Pixels) -> Outputs:
    """Return finite outputs, or raise an InferenceError."""
    try:
        outputs = runtime.run(pixels)
    except Exception as error:  # runtimes raise classes of their own
        raise InferenceError("The graph failed on this image.") from error
    if not np.isfinite(np.concatenate(list(outputs.values()), axis=None)).all():
        raise InferenceError("The graph returned NaN or infinity for this image.")
    return outputs

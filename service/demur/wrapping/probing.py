"""Runs a graph that was made elsewhere, and may well fail."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto

from demur.encoders.graphs import Session, part
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import ModelError


class ProbeSession(Session):
    def __init__(self, model: ModelProto, tensors: Sequence[str] = ()) -> None:
        """`tensors` become further outputs."""
        super().__init__(part(model, [*(each.name for each in model.graph.output), *tensors]))

    def run(self, pixels: Pixels) -> Outputs:
        try:
            return super().run(pixels)
        except Exception as error:  # its errors share no narrower base
            raise ModelError(
                "The model fails on an image. Check --size, --layout and --channels, and that it "
                f"was exported for a batch of one or of any size. {error}"
            ) from error

    def run_singly(self, pixels: Pixels) -> Outputs:
        runs = [self.run(image[None]) for image in pixels]
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

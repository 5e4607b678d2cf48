"""A torch module as a model that `demur.wrapping` can wrap."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx
import torch
from torch import nn

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import Encoder
from demur.progress import SILENT, Progress
from demur.runtimes import open_runtime
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import ModelError
from demur.wrapping.class_order import KEYS, stated_in
from demur.wrapping.conventions import InputForm
from demur.wrapping.taps import tap
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel
from demur_training.export.graphs import check_parity, trace_onnx
from demur_training.wrapping.attached import ModelWithPlugIn, fit_at
from demur_training.wrapping.cut import Cut
from demur_training.wrapping.frozen_model import FrozenModel

_BATCH = 32
_LINEAR_TAIL = (
    "All that follows that layer is linear, so the plug-in can move the features without "
    "moving the output, and its epistemic score says less. An earlier layer avoids that."
)


def supply_module(module: nn.Module, *, layer: str | None = None) -> SuppliedModel:
    """Ultralytics keeps the class names on the module, transformers and timm in its settings."""
    owners = (getattr(module, "config", None), module)
    found = [{key: getattr(owner, key, None) for key in KEYS} for owner in owners]
    if isinstance(settings := getattr(module, "pretrained_cfg", None), dict):
        found.append(settings)
    stated = next(filter(None, (stated_in(each, "the module") for each in found)), None)
    return SuppliedModel(partial(TorchModule, module, layer=layer), classes=stated)


class TorchModule:
    takes_either_layout = False
    notes: Sequence[str] = ()

    def __init__(
        self, module: nn.Module, declared: ModelDescription, *, layer: str | None = None
    ) -> None:
        self.model = FrozenModel(module, declared)
        self._cut = Cut(self.model, self.model.stages()[-2:][0] if layer is None else layer)

    def guesses(self, pixels: Pixels, form: InputForm) -> Ints:
        logits = [self.model(batch, form) for batch in torch.tensor(pixels).split(_BATCH)]
        return np.asarray(torch.cat(logits).argmax(dim=1).numpy())

    def encoder(self, fit: LabelledImages, *, seed: int, progress: Progress = SILENT) -> Encoder:
        attached = fit_at(self._cut, fit, seed=seed, progress=progress)
        graph = _export(attached, fit.pixels(slice(None, None, len(fit) // 4)))
        where = f"CUPID's plug-in is after the layer {self._cut.name}."
        self.notes = [where, *[_LINEAR_TAIL] * attached.has_linear_tail()]
        return Encoder({"float32": tap(onnx.load_from_string(graph), fit)}, methods=["cupid"])


def _export(attached: ModelWithPlugIn, images: Pixels) -> bytes:
    """Traced for one image, which is right even for code that fixes the batch size."""
    try:
        graph = trace_onnx(attached, images[:1])
    except RuntimeError as error:
        # torch appends the whole graph to its message.
        raise ModelError(f"torch cannot export the model: {str(error).splitlines()[0]}") from error
    runtime = open_runtime(graph, device="cpu")
    for image in images:
        try:
            check_parity(attached, runtime, image[None])
        except ModelError as error:
            raise ModelError(
                f"{error} An export cannot follow code that branches on an image's values or "
                "draws random numbers."
            ) from error
    return graph

"""A torch module as a model that `demur.wrapping` can wrap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn
from torch.jit._script import ScriptModule

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import Encoder
from demur.progress import SILENT, Progress
from demur.runtimes import open_runtime
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import ModelError, UsageError
from demur.wrapping.beside import origin_in
from demur.wrapping.class_order import KEYS, stated_in
from demur.wrapping.conventions import InputForm
from demur.wrapping.stated_input import StatedInput, from_timm, input_beside
from demur.wrapping.taps import tap
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel
from demur_training.export.graphs import check_parity, trace_onnx
from demur_training.model.hub import settings_folder
from demur_training.wrapping.attached import ModelWithPlugIn, fit_at
from demur_training.wrapping.cut import Cut
from demur_training.wrapping.frozen_model import FrozenModel
from demur_training.wrapping.torchscript import open_torchscript

_BATCH = 32
_LINEAR_TAIL = (
    "All that follows that layer is linear, so the plug-in can move the features without "
    "moving the output, and its epistemic score says less. An earlier layer avoids that."
)


def supply_module(
    module: nn.Module, *, layer: str | None = None, size: object = None
) -> SuppliedModel:
    """Ultralytics keeps the class names on the module, transformers and timm in its settings."""
    if isinstance(module, ScriptModule):
        if layer:
            raise UsageError("A TorchScript model cannot be cut for CUPID. Drop --layer.")
        return SuppliedModel(partial(open_torchscript, module))
    config, timm_config = getattr(module, "config", None), getattr(module, "pretrained_cfg", None)
    found = [{key: getattr(owner, key, None) for key in KEYS} for owner in (config, module)]
    stated = None
    origin: dict[str, Any] = {}
    if isinstance(timm_config, dict):
        found.append(timm_config)
        stated = from_timm(timm_config, "the module's pretrained_cfg")
        origin = {"source": timm_config.get("hf_hub_id"), "licence": timm_config.get("license")}
    elif folder := _pretrained_folder(config):
        stated, origin = input_beside(folder / "weights"), origin_in(folder / "weights")
    # Whoever trains at another size has preprocessing of their own.
    if stated is None or size not in (None, stated.size):
        stated = StatedInput()
    origin = {key: value for key, value in origin.items() if value}
    if "source" in origin:
        origin["source"] = f"a module that may have been trained further from {origin['source']}"
    return SuppliedModel(
        partial(TorchModule, module, layer=layer),
        classes=next(filter(None, (stated_in(each, "the module") for each in found)), None),
        input=replace(stated, is_inherited=True),
        origin=origin,
    )


def _pretrained_folder(config: object) -> Path | None:
    """Where transformers loaded a module from, with the settings that lie there."""
    name, revision = getattr(config, "name_or_path", ""), getattr(config, "_commit_hash", None)
    if name and Path(name).is_dir():
        return Path(name)
    return settings_folder(name, revision) if name and revision else None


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

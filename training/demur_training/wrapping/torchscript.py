"""A TorchScript model, wrapped through its ONNX export: it has no hooks at which to cut it."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from demur.schema.errors import ModelError
from demur.wrapping.onnx_file import OnnxFile
from demur.wrapping.onnx_reading import read_onnx
from demur.wrapping.wrapped_model import ModelDescription
from demur_training.wrapping.frozen_model import FrozenModel

_OPSET = 18


def open_torchscript(module: nn.Module, declared: ModelDescription) -> OnnxFile:
    frozen = FrozenModel(module, declared)
    example = frozen.inputs(frozen.probes[:1], declared.form)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder, "model.onnx")
        try:
            torch.onnx.export(
                frozen.module,
                (example,),
                str(file),
                input_names=["image"],
                dynamic_axes={"image": {0: "batch"}},
                opset_version=_OPSET,
                dynamo=False,
            )
        except Exception as error:  # the exporter's errors share no base
            raise ModelError(
                f"torch cannot export this TorchScript model: {str(error).strip().splitlines()[0]} "
                "Pass the module that it was made from to demur_training.wrap."
            ) from error
        exported = OnnxFile(read_onnx(file), declared)
    found = exported.logits(frozen.probes.numpy(), declared.form)
    if not np.allclose(found, frozen(frozen.probes).numpy(), rtol=1e-3, atol=1e-3):
        raise ModelError(
            "The export differs from this TorchScript model. If it was traced in training mode, "
            "call eval() and trace it again."
        )
    return exported

"""A timm model from its name and a weights file. Nothing is downloaded, and no pickle runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from demur.schema.errors import ModelError, UsageError
from demur.wrapping.source import ModelDescription
from demur_training.model.backbones import timm_config
from demur_training.wrapping.torch_source import TorchSource

_NESTED_UNDER = ("state_dict", "model_state_dict", "model")


def open_timm(
    weights: Path, declared: ModelDescription, *, backbone: str, layer: str | None = None
) -> TorchSource:
    """`demur.wrap` finds this by its entry point, because `demur` never imports torch."""
    return TorchSource(load_timm(weights, backbone, declared), declared, layer=layer)


def load_timm(path: Path, name: str, declared: ModelDescription) -> nn.Module:
    if not timm.is_model(name):
        raise UsageError(f"--backbone must be a timm name such as resnet18, not {name!r}.")
    config, weights = timm_config(name), _read(path)
    # The file says how many outputs there are, so that a wrong count of classes is named as such.
    head = weights.get(f"{config.get('classifier')}.weight")
    sized: dict[str, Any] = {"img_size": declared.size} if config.get("fixed_input_size") else {}
    model = timm.create_model(
        name,
        num_classes=len(declared.classes) if head is None else len(head),
        in_chans=declared.form.depth,
        **sized,
    )
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise ModelError(
            f"{path} does not hold the weights of {name}. Check --backbone, --size and "
            f"--channels. {cause}"
        ) from error
    return model


def _read(path: Path) -> dict[str, Tensor]:
    saved: Any
    try:
        if path.suffix.casefold() == ".safetensors":
            saved = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        raise ModelError(
            f"{path} is neither safetensors nor plain torch weights. demur runs no pickled code: "
            "save the model's state_dict()."
        ) from error
    if isinstance(saved, Mapping):
        saved = next((saved[k] for k in _NESTED_UNDER if isinstance(saved.get(k), Mapping)), saved)
    if not isinstance(saved, Mapping) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise ModelError(f"{path} is not a state_dict. Save the model's state_dict().")
    # DataParallel and torch.compile put these before every name.
    return {k.removeprefix("module.").removeprefix("_orig_mod."): v for k, v in saved.items()}

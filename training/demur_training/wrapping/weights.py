"""A timm model from its name and a weights file. Nothing is downloaded, and no pickle runs."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from demur.schema.errors import ModelError, UsageError
from demur.wrapping.wrapped_model import ModelDescription
from demur_training.model.pretrained import timm_config
from demur_training.model.weight_files import read_weights
from demur_training.wrapping.torch_module import TorchModule


def open_timm(
    weights: Path, declared: ModelDescription, *, backbone: str, layer: str | None = None
) -> TorchModule:
    """`demur.wrap` finds this by its entry point, because `demur` never imports torch."""
    return TorchModule(load_timm(weights, backbone, declared), declared, layer=layer)


def load_timm(path: Path, name: str, declared: ModelDescription) -> nn.Module:
    if not timm.is_model(name):
        raise UsageError(f"--backbone must be a timm name such as resnet18, not {name!r}.")
    config, weights = timm_config(name), read_weights(path)
    # The file says how many outputs there are, so that a wrong count of classes is named as such.
    head = weights.get(f"{config.get('classifier')}.weight")
    sized: dict[str, Any] = {"img_size": declared.shape} if config.get("fixed_input_size") else {}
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

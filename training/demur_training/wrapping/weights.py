"""A timm or torchvision network from its name and a file of weights. Nothing is downloaded."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import timm
from torch import Tensor, nn
from torchvision import models

from demur.schema.errors import ModelError, UsageError
from demur.text import some_of
from demur.wrapping.wrapped_model import ModelDescription
from demur_training.model.backbone_names import timm_config
from demur_training.model.weight_files import USE_PYTHON, WeightFile

# torchvision may scale these ones' input once more, and their weights do not say whether it did.
_AMBIGUOUS = {"googlenet", "inception_v3"}


def load_network(
    file: WeightFile,
    name: str,
    declared: ModelDescription,
    arguments: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Both libraries use some names, so the weights say whose network it is."""
    faults = []
    for build in _builders(name, declared, arguments or {}):
        model: nn.Module = build(num_classes=len(declared.classes))
        layers = [key for key, weight in model.named_parameters() if weight.ndim > 1]
        if (prefix := file.prefix(layers[0], layers[-2])) is None:
            faults.append(f"It lacks {layers[0]} or {layers[-2]}.")
            continue
        weights = _with_plain_head(file.under(prefix), layers[-1])
        # The file says how many outputs there are, so that a wrong count of classes is named.
        if (head := weights.get(layers[-1])) is not None and len(head) != len(declared.classes):
            model = build(num_classes=len(head))
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            faults.append(" ".join(str(error).split()[5:])[:300])
            continue
        networks = tuple(file.networks(layers[0], layers[-2]))
        outside = {key: each for key, each in file.tensors.items() if not key.startswith(networks)}
        if others := [k for k, each in outside.items() if k.endswith("weight") and each.ndim > 1]:
            raise ModelError(
                f"{file.path} has layers outside its {name}: {some_of(others)}. {USE_PYTHON}"
            )
        return model
    raise ModelError(
        f"{file.path} does not hold the weights of {name}. {faults[0]} Check --backbone, --size "
        f"and --channels. Or the network was changed: {USE_PYTHON}"
    )


def _builders(
    name: str, declared: ModelDescription, arguments: Mapping[str, Any]
) -> Iterator[partial[Any]]:
    in_torchvision = name in {*models.list_models(models)} - _AMBIGUOUS
    if timm.is_model(name) and "/" not in name:
        own = {"img_size": declared.shape} if timm_config(name).get("fixed_input_size") else {}
        options: dict[str, Any] = {**arguments, **own, "in_chans": declared.form.depth}
        options |= {"pretrained": False, "checkpoint_path": None}  # Whatever the file asks for.
        yield partial(timm.create_model, name, **options)
    elif not in_torchvision:
        raise UsageError(
            f"--backbone must be a timm name or a torchvision name, such as resnet18, not "
            f"{name!r}. For any other network: {USE_PYTHON}"
        )
    if in_torchvision:
        sized = {"image_size": declared.shape[0]} if name.startswith("vit_") else {}
        yield partial(models.get_model, name, **sized)


def _with_plain_head(weights: dict[str, Tensor], head: str) -> dict[str, Tensor]:
    """Many put dropout before the last layer, which renames `fc.weight` to `fc.1.weight`."""
    layer = head.removesuffix(".weight")
    numbered = re.compile(rf"^{re.escape(layer)}\.\d+\.(?=weight$|bias$)")
    renamed = {numbered.sub(f"{layer}.", key): each for key, each in weights.items()}
    return renamed if len(renamed) == len(weights) else weights

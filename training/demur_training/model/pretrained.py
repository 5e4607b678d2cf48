"""Loads a pretrained backbone: DINOv2, or one of timm's."""

import logging
from typing import Any

import timm
from timm.models import is_model_in_modules
from torch import Tensor, nn

from demur.schema.errors import DemurError, ModelError, UsageError
from demur.wrapping.beside import settings_beside
from demur_training.model.backbone_names import DINOV2, backbone_origin, normalisation, timm_config
from demur_training.model.hub import download_weights
from demur_training.model.stages import PretrainedBackbone, StagedNetwork, Transformer
from demur_training.model.weight_files import WeightFile, weight_files, with_timm_names
from demur_training.recipe import Recipe

# It lists every weight of the classifier that a backbone leaves out.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def load_pretrained(recipe: Recipe) -> PretrainedBackbone:
    name, (height, width) = DINOV2.get(recipe.backbone, recipe.backbone), recipe.shape
    config = timm_config(name)
    options: dict[str, Any] = {"img_size": recipe.shape} if config.get("fixed_input_size") else {}
    own = WeightFile.read(weight_files(recipe.weights)[0]) if recipe.weights else None
    mean, std = normalisation(recipe.backbone, own)
    file = None
    if own or recipe.backbone in DINOV2:
        saved = own or WeightFile.read(download_weights(f"facebook/{recipe.backbone}"))
        file, weights = saved.path, _backbone_weights(saved, config)
        options = {**settings_beside(file, "config.json").get("model_args", {}), **options}
        options["pretrained_cfg_overlay"] = {"state_dict": weights, "custom_load": False}
    is_transformer = is_model_in_modules(name.partition(".")[0], ["vision_transformer"])
    options |= {"num_classes": 0} if is_transformer else {"features_only": True}
    backbone: PretrainedBackbone
    try:
        model: Any = timm.create_model(name, pretrained=True, checkpoint_path=None, **options)
        if file:
            _check_complete(model, weights)
        if is_transformer:
            _check_patches(recipe, model.patch_embed.patch_size[0])
            backbone = Transformer(model, mean, std)
        else:
            backbone = StagedNetwork(model, mean, std, recipe.shape)
    except DemurError:
        raise
    except Exception as error:  # the hub's and timm's errors share no base
        cause = " ".join(str(error).split())[:300]
        if "Error(s) in loading state_dict" in cause:
            cause = "it holds another network's weights"
        source = f"from {file}" if file else "(offline, give its file with --weights)"
        raise ModelError(
            f"Cannot load {recipe.backbone} at {height}x{width} {source}: {cause}"
        ) from error
    backbone.origin = backbone_origin(recipe.backbone, file, is_own_file=bool(own))
    full = len(backbone.channels)
    if recipe.depth and recipe.depth > full:
        raise UsageError(f"--depth is {recipe.depth}, but {recipe.backbone} has {full} blocks.")
    return backbone.cut(recipe.depth, recipe.pooling).eval()


def _backbone_weights(file: WeightFile, config: dict[str, Any]) -> dict[str, Tensor]:
    """Without any prefix. Names that are not timm's are left for timm to convert."""
    first = config.get("first_conv") or ""
    names = (f"{first if isinstance(first, str) else first[0]}.weight", "embeddings.mask_token")
    prefixes = (file.prefix(name) for name in names)
    prefix = next((each for each in prefixes if each is not None), file.shared_prefix())
    return with_timm_names(file.under(prefix))


def _check_patches(recipe: Recipe, patch: int) -> None:
    """The model would silently ignore the pixels that fill no whole patch."""
    if any(side % patch for side in recipe.shape):
        nearest = "x".join(str(max(round(side / patch), 1) * patch) for side in recipe.shape)
        raise UsageError(
            f"{recipe.backbone} takes sides that are multiples of {patch}. Try --size {nearest}."
        )


def _check_complete(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """timm leaves random whatever the file lacks. Only tokens, with three axes, are resampled."""
    sums = {(each.numel(), each.float().abs().max().item()) for each in weights.values()}
    for name, weight in model.named_parameters():
        if weight.ndim in (2, 4) and (weight.numel(), weight.abs().max().item()) not in sums:
            raise ValueError(f"it holds another network's weights, with none for {name}")

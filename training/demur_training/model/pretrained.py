"""Pretrained backbones: DINOv2 and timm's, read at several depths."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models import is_model_in_modules
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from demur.schema.errors import DemurError, ModelError, UsageError
from demur.wrapping.beside import Origin, settings_beside
from demur_training.model.backbone_names import DINOV2, backbone_origin, normalisation, timm_config
from demur_training.model.backbones import Backbone, channel_means
from demur_training.model.hub import download_weights
from demur_training.model.weight_files import WeightFile, weight_files, with_timm_names
from demur_training.recipe import Recipe

# As a share of half a side. In a plain mean, the background drowns a small subject.
_CENTRE_SPREAD = 0.3

# It lists every weight of the classifier that a backbone leaves out.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class PretrainedBackbone(Backbone):
    learning_rate: float
    """The usual peak rate of its last block."""
    origin: Origin

    def blocks(self) -> list[list[nn.Parameter]]:
        """The weights of each block or stage, shallowest first."""
        raise NotImplementedError


class Transformer(PretrainedBackbone):
    """Each stage is the class token and a mean of the patches, after one of five blocks.

    The mean favours the centre. The class token sees the whole picture.
    """

    learning_rate = 1e-4

    def __init__(self, model: VisionTransformer, mean: Sequence[float], std: Sequence[float]):
        super().__init__(mean, std)
        self.model = model
        self.depths = sorted(
            {max(len(model.blocks) * sixths // 6 - 1, 0) for sixths in range(2, 7)}
        )
        self.widths = [model.embed_dim * (1 + model.has_class_token)] * len(self.depths)
        spread = _CENTRE_SPREAD if model.has_class_token else math.inf
        self.shares = nn.Buffer(_shares(model.patch_embed.grid_size, spread))

    def read(self, inputs: Tensor) -> list[Tensor]:
        model, stages = self.model, []
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(inputs)))
        for depth, block in enumerate(model.blocks):
            tokens = block(tokens)
            if depth in self.depths:
                even = layer_norm(tokens, [model.embed_dim])
                means = [self._patch_mean(even)]
                stages.append(torch.cat([even[:, 0]] * model.has_class_token + means, dim=1))
        return stages

    def _patch_mean(self, tokens: Tensor) -> Tensor:
        first = self.model.num_prefix_tokens
        if tokens.requires_grad or len(self.shares) == 1:
            # The product's gradient is an outer product, and so is the product for one patch. On
            # a GPU, torch compiles that with Triton, which needs a C compiler.
            return (self.shares[:, None] * tokens[:, first:]).sum(dim=1)
        return (self.shares[None] @ tokens[:, first:])[:, 0]

    def blocks(self) -> list[list[nn.Parameter]]:
        blocks = [list(block.parameters()) for block in self.model.blocks]
        blocks[0] += self.model.patch_embed.parameters()
        return blocks


class StagedNetwork(PretrainedBackbone):
    """Any other timm model, by the means of the feature maps that timm takes from it."""

    def __init__(
        self, model: nn.Module, mean: Sequence[float], std: Sequence[float], shape: tuple[int, int]
    ) -> None:
        super().__init__(mean, std)
        self.model, self._shape = model.eval(), shape
        self._channels_last = str(getattr(model, "output_fmt", "")).endswith("NHWC")
        # Batch norm makes a network indifferent to its weights' scale, and so to larger steps.
        normed = any(isinstance(each, nn.BatchNorm2d) for each in model.modules())
        self.learning_rate = 2e-3 if normed else 2e-4
        with torch.no_grad():
            maps = self._maps(self._blank())
        self.widths = [2 * each.shape[1] for each in maps]
        self.means = nn.ModuleList(WholeAndCentre(each.shape[2:]) for each in maps)

    def read(self, inputs: Tensor) -> list[Tensor]:
        return [means(each) for means, each in zip(self.means, self._maps(inputs), strict=True)]

    def blocks(self) -> list[list[nn.Parameter]]:
        """A weight belongs to the first stage that it reaches, however the model is laid out."""
        left, blocks = list(self.parameters()), []
        for stage in self.eval()._maps(self._blank()):
            slopes = torch.autograd.grad(stage.sum(), left, retain_graph=True, allow_unused=True)
            reached = {w for w, slope in zip(left, slopes, strict=True) if slope is not None}
            blocks.append([weight for weight in left if weight in reached])
            if not (left := [weight for weight in left if weight not in reached]):
                break
        return blocks

    def _maps(self, inputs: Tensor) -> list[Tensor]:
        maps = self.model(inputs)
        return [each.permute(0, 3, 1, 2) if self._channels_last else each for each in maps]

    def _blank(self) -> Tensor:
        return self.mean.new_zeros(1, 3, *self._shape)


class WholeAndCentre(nn.Module):
    """A map's plain channel means, then those that favour its centre."""

    def __init__(self, grid: Sequence[int]) -> None:
        super().__init__()
        self.weights = nn.Buffer(math.prod(grid) * _shares(grid, _CENTRE_SPREAD).view(*grid))

    def forward(self, stage: Tensor) -> Tensor:
        return torch.cat([channel_means(stage), channel_means(stage * self.weights)], dim=1)


def _shares(grid: Sequence[int], spread: float) -> Tensor:
    """Each cell's weight in a mean, row by row: a Gaussian around the centre."""
    down, across = (torch.linspace(-1, 1, side) ** 2 for side in grid)
    return (-(down[:, None] + across) / (2 * spread**2)).flatten().softmax(0)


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
    return backbone.eval()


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

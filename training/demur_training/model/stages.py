"""Reads a pretrained network at several depths: a transformer, or any other of timm's."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from demur.wrapping.beside import Origin
from demur_training.model.backbones import Backbone
from demur_training.model.pooling import Pool
from demur_training.recipe import Pooling


class PretrainedBackbone(Backbone):
    """A depth counts a transformer's blocks, or another network's stages."""

    learning_rate: float
    """The usual peak rate of its last block."""
    origin: Origin
    channels: Sequence[int]
    """At each depth of the whole network, from 1."""
    depths: Sequence[int]
    """Those that are read. The network stops at the last."""
    poolings: Sequence[Pooling]

    def reading(self, depths: Sequence[int], *poolings: Pooling) -> Self:
        """The same weights, read otherwise."""
        other = copy.copy(self)
        other._read_at(depths, *poolings)
        return other

    def cut(self, depth: int | None, pooling: Pooling | None) -> Self:
        """By default it runs whole, and favours the centre."""
        return self.reading(self.depths_up_to(depth or len(self.channels)), pooling or "centre")

    def _read_at(self, depths: Sequence[int], *poolings: Pooling) -> None:
        self.depths, self.poolings = depths, poolings
        self.widths = [2 * len(poolings) * self.channels[depth - 1] for depth in depths]

    def depths_up_to(self, depth: int) -> list[int]:
        """Where a network that stops at `depth` is read."""
        return list(range(1, depth + 1))

    def blocks(self) -> list[list[nn.Parameter]]:
        """The weights of each block or stage that runs, shallowest first."""
        raise NotImplementedError


class Transformer(PretrainedBackbone):
    learning_rate = 1e-4

    def __init__(self, model: VisionTransformer, mean: Sequence[float], std: Sequence[float]):
        super().__init__(mean, std)
        self.model, self.pool = model, Pool(model.patch_embed.grid_size)
        self.channels = [model.embed_dim] * len(model.blocks)
        self._read_at(self.depths_up_to(len(model.blocks)), "centre")

    def depths_up_to(self, depth: int) -> list[int]:
        """There, and at up to four sixths of the network before it."""
        sixths = {max(len(self.channels) * each // 6, 1) for each in range(1, 6)}
        return [*(sorted(each for each in sixths if each < depth) or [depth - 1])[-4:], depth]

    def read(self, inputs: Tensor) -> list[Tensor]:
        model, stages = self.model, []
        tokens = model.norm_pre(model._pos_embed(model.patch_embed(inputs)))
        for depth, block in enumerate(model.blocks[: self.depths[-1]], 1):
            tokens = block(tokens)
            if depth in self.depths:
                even = layer_norm(tokens, [model.embed_dim])
                first = even[:, 0] if model.has_class_token else None
                stages.append(self.pool(even[:, model.num_prefix_tokens :], self.poolings, first))
        return stages

    def blocks(self) -> list[list[nn.Parameter]]:
        blocks = [list(block.parameters()) for block in self.model.blocks[: self.depths[-1]]]
        blocks[0] += self.model.patch_embed.parameters()
        return blocks


class StagedNetwork(PretrainedBackbone):
    """Any other timm model, by the feature maps that timm takes from it."""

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
        self.channels = [each.shape[3] for each in maps]
        self._cells = [each.shape[1] * each.shape[2] for each in maps]
        self.pools = nn.ModuleList(Pool(each.shape[1:3]) for each in maps)
        self._read_at(self.depths_up_to(len(maps)), "centre")

    def read(self, inputs: Tensor) -> list[Tensor]:
        # Not `flatten`, which a graph would copy the whole map for, only to ask its shape.
        stages = zip(self._maps(inputs), self.pools, self._cells, self.channels, strict=True)
        return [
            pool(each.reshape(-1, cells, channels), self.poolings)
            for depth, (each, pool, cells, channels) in enumerate(stages, 1)
            if depth in self.depths
        ]

    def blocks(self) -> list[list[nn.Parameter]]:
        """A weight belongs to the first stage that it reaches, however the model is laid out."""
        left, blocks = list(self.parameters()), []
        for stage in self.eval()._maps(self._blank())[: self.depths[-1]]:
            slopes = torch.autograd.grad(stage.sum(), left, retain_graph=True, allow_unused=True)
            reached = {w for w, slope in zip(left, slopes, strict=True) if slope is not None}
            blocks.append([weight for weight in left if weight in reached])
            if not (left := [weight for weight in left if weight not in reached]):
                break
        return blocks

    def _maps(self, inputs: Tensor) -> list[Tensor]:
        """As (batch, height, width, channels)."""
        maps = self.model(inputs)
        return [each if self._channels_last else each.permute(0, 2, 3, 1) for each in maps]

    def _blank(self) -> Tensor:
        return self.mean.new_zeros(1, 3, *self._shape)

"""The part of the network that all methods share: backbone, neck and plain classifier."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from demur_training.model.backbones import Backbone

EMBEDDING_WIDTH = 128


class Trunk(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, *, classes: int, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        """`mean` and `std` are on the 0 to 1 scale."""
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", 255 * torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("std", 255 * torch.tensor(std, dtype=torch.float32))
        self.neck = nn.Sequential(
            nn.Linear(backbone.widths[-1], EMBEDDING_WIDTH, bias=False),
            nn.BatchNorm1d(EMBEDDING_WIDTH),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(EMBEDDING_WIDTH, classes)
        self.channel_dropout = 0.0
        # Until `mahalanobis` is fitted, or without it, every image counts as typical.
        self.measure_distance: Callable[[Features], Tensor] = lambda each: 0 * each.pooled[:, 0] + 1

    def forward(self, pixels: Tensor, masks: Sequence[Tensor] | None = None) -> "Features":
        """`pixels` is (batch, height, width, 3), from 0 to 255."""
        inputs = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        if self.training and self.channel_dropout:
            ones = [inputs.new_ones(len(inputs), width) for width in self.backbone.widths]
            masks = [nn.functional.dropout(each, self.channel_dropout) for each in ones]
        # Only the backbone is mixed precision: the heads take differences of close numbers.
        mixed = self.training and inputs.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast("cuda", torch.bfloat16) if mixed else nullcontext():
            maps = self.backbone(inputs, masks) if masks else self.backbone(inputs)
        pooled = maps[-1].float().mean(dim=(2, 3))
        return Features(self, pixels, maps, pooled, self.neck(pooled))


@dataclass
class Features:
    """One pass through the trunk."""

    trunk: Trunk
    pixels: Tensor
    maps: Sequence[Tensor]
    pooled: Tensor
    """The last map's channel means."""
    embedding: Tensor
    """The neck's output."""

    @cached_property
    def logits(self) -> Tensor:
        logits: Tensor = self.trunk.classifier(self.embedding)
        return logits

    @cached_property
    def distance(self) -> Tensor:
        """The distance from the training images, of which a typical one has 1."""
        return self.trunk.measure_distance(self)

    @cached_property
    def stage_means(self) -> list[Tensor]:
        """Every stage's channel means. The early ones see colour, blur and noise."""
        return [*(each.float().mean(dim=(2, 3)) for each in self.maps[:-1]), self.pooled]

    def rows(self, rows: slice) -> "Features":
        maps = [each[rows] for each in self.maps]
        return Features(
            self.trunk, self.pixels[rows], maps, self.pooled[rows], self.embedding[rows]
        )

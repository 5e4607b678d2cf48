"""The part of the network that all methods share: backbone, neck and plain classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from demur_training.model.backbones import Backbone, SmallCnn, channel_means, mean_colour

EMBEDDING_WIDTH = 128
_FEATURE_DROPOUT = 0.3


class Trunk(nn.Module):
    def __init__(self, backbone: Backbone, *, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        # A pretrained backbone's last stage has dropped the textures that another job needs.
        self._stages_read = 1 if isinstance(backbone, SmallCnn) else len(backbone.widths)
        self.pooled_width = width = sum(backbone.widths[-self._stages_read :])
        evened = [nn.BatchNorm1d(width, affine=False), nn.Dropout(_FEATURE_DROPOUT)]
        self.neck = nn.Sequential(
            *([] if isinstance(backbone, SmallCnn) else evened),
            nn.Linear(width, EMBEDDING_WIDTH, bias=False),
            nn.BatchNorm1d(EMBEDDING_WIDTH),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(EMBEDDING_WIDTH, classes)
        self.channel_dropout = 0.0
        # Until `mahalanobis` is fitted, or without it, every image counts as typical.
        self.measure_distance: Callable[[Features], Tensor] = lambda each: 0 * each.pooled[:, 0] + 1

    def forward(self, inputs: Tensor, masks: Sequence[Tensor] = ()) -> "Features":
        """`inputs` are pixels, or their summaries, which need no backbone."""
        widths, first = self.backbone.widths, -self._stages_read
        if self.training and self.channel_dropout:
            ones = [torch.ones(len(inputs), width, device=inputs.device) for width in widths]
            masks = [nn.functional.dropout(each, self.channel_dropout) for each in ones]
        if inputs.ndim == 2:
            maps = inputs.split([*widths, 3], dim=1)[:-1]
        else:
            maps = self.backbone(inputs, *masks)
        means = [channel_means(each) for each in maps[first:]]
        pooled = torch.cat(means, dim=1) if len(means) > 1 else means[0]
        return Features(self, inputs, [*maps[:first], *means], pooled, self.neck(pooled))


@dataclass
class Features:
    """One pass through the trunk."""

    trunk: Trunk
    inputs: Tensor
    maps: Sequence[Tensor]
    """Each stage's map or, where the neck reads it or `inputs` are summaries, its channel means."""
    pooled: Tensor
    """What the neck reads."""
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
        return [channel_means(each) for each in self.maps]

    @property
    def colour(self) -> Tensor:
        return self.inputs[:, -3:] if self.inputs.ndim == 2 else mean_colour(self.inputs)

    def rows(self, rows: slice) -> "Features":
        maps = [each[rows] for each in self.maps]
        return Features(
            self.trunk, self.inputs[rows], maps, self.pooled[rows], self.embedding[rows]
        )

"""The part of the network that all methods share: backbone, neck and plain classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from demur.encoders.encoder import COLOUR, EMBEDDING, LAYER
from demur_training.model.backbones import Backbone, SmallCnn, channel_means
from demur_training.model.summaries import Batch, Summaries

EMBEDDING_WIDTH = 128
_FEATURE_DROPOUT = 0.3


def ones_like(values: Tensor) -> Tensor:
    """`torch.ones_like` would tie a traced graph to the device that traced it."""
    return 0 * values + 1


class _Evening(nn.BatchNorm1d):
    """Without weights, its export would need a width that the trace of a backbone loses."""

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            return super().forward(values)
        mean, variance = self.get_buffer("running_mean"), self.get_buffer("running_var")
        ones, zeros = ones_like(mean), 0 * mean
        return nn.functional.batch_norm(values, mean, variance, ones, zeros, eps=self.eps)


class _WideDropout(nn.Dropout):
    """Draws a byte a feature. On a CPU, torch's own draws take longer than the layer after them."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        count, cut = values.numel(), int(256 * self.p)
        words = torch.randint(-(2**63), 2**63 - 1, [count // 8 + 1], device=values.device)
        kept = (words.view(torch.uint8)[:count] >= cut).view(torch.uint8).view(values.shape)
        return values * kept.float().mul_(256 / (256 - cut))


class Trunk(nn.Module):
    def __init__(self, backbone: Backbone, *, classes: int, frozen: bool = False) -> None:
        """A `frozen` backbone is no part of the trunk, which then reads only summaries."""
        super().__init__()
        self.backbone, self.widths = None if frozen else backbone, backbone.widths
        self.built_in = isinstance(backbone, SmallCnn)
        # A pretrained backbone's last stage has dropped the textures that another job needs.
        self._first_read = len(self.widths) - 1 if self.built_in else 0
        self.pooled_width = width = sum(self.widths[self._first_read :])
        evened = [_Evening(width, affine=False), _WideDropout(_FEATURE_DROPOUT)]
        self.neck = nn.Sequential(
            *([] if self.built_in else evened),
            nn.Linear(width, EMBEDDING_WIDTH, bias=False),
            nn.BatchNorm1d(EMBEDDING_WIDTH),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(EMBEDDING_WIDTH, classes)
        self.channel_dropout = 0.0

    def new_layers(self) -> list[nn.Conv2d | nn.Linear]:
        """The layers before the classifier that start from random weights."""
        parts = [self.backbone, self.neck] if self.backbone and self.built_in else [self.neck]
        layers = (layer for each in parts for layer in each.modules())
        return [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)]

    def forward(self, inputs: Batch, masks: Sequence[Tensor] = ()) -> "Features":
        colour, first = None, self._first_read
        if isinstance(inputs, Summaries):
            *maps, colour = inputs.values.split([*self.widths, 3], dim=1)
            means = maps[first:]
        else:
            assert self.backbone
            if self.training and self.channel_dropout:
                ones = [torch.ones(len(inputs), n, device=inputs.device) for n in self.widths]
                masks = [nn.functional.dropout(each, self.channel_dropout) for each in ones]
            maps = self.backbone(inputs, *masks)
            means = [channel_means(each) for each in maps[first:]]
        pooled = torch.cat(means, dim=1) if len(means) > 1 else means[0]
        return Features(self, inputs, pooled, self.neck(pooled), maps[:first], means, colour)


@dataclass
class Features:
    """One pass through the trunk."""

    trunk: Trunk
    inputs: Batch
    pooled: Tensor
    """What the neck reads: `means`, joined."""
    embedding: Tensor
    """The neck's output."""
    early_maps: Sequence[Tensor] = ()
    """The stages that the neck does not read. They see colour, blur and noise."""
    means: Sequence[Tensor] = ()
    """The channel means of the other stages."""
    colour: Tensor | None = None

    @cached_property
    def logits(self) -> Tensor:
        logits: Tensor = self.trunk.classifier(self.embedding)
        return logits

    def named(self) -> dict[str, Tensor]:
        """As an encoder gives them. The layers are those before the neck, which drops what does
        not tell the known classes apart."""
        layers = [*map(channel_means, self.early_maps), *self.means]
        found = {f"{LAYER}{depth}": each for depth, each in enumerate(layers)}
        found[EMBEDDING] = self.embedding
        return found if self.colour is None else found | {COLOUR: self.colour}

    def rows(self, rows: slice) -> "Features":
        """For a loss, which reads no stage."""
        return Features(self.trunk, self.inputs[rows], self.pooled[rows], self.embedding[rows])

"""An image's summary: all that heads read of it, from a backbone whose weights do not change."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from demur.encoders.cache import Reader
from demur.progress import Progress, counted
from demur.schema.arrays import Pixels, Vectors
from demur_training.model.backbones import Backbone, channel_means

SUMMARY = "summary"


@dataclass(frozen=True)
class Summaries:
    values: Tensor
    """A row an image: each stage's channel means, then the mean colour."""

    def __getitem__(self, rows: slice) -> "Summaries":
        return Summaries(self.values[rows])


Batch: TypeAlias = Tensor | Summaries
"""What a trunk reads: pixels, as (batch, height, width, 3), or their summaries."""


def concatenate(first: Batch, second: Batch) -> Batch:
    if isinstance(first, Summaries) and isinstance(second, Summaries):
        return Summaries(torch.cat([first.values, second.values]))
    return torch.cat([first, second])  # type: ignore[list-item]


class Summariser(nn.Module):
    """A backbone as a network of its own, from pixels to their summary."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.train(backbone.training)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        means = [channel_means(each) for each in self.backbone(pixels)]
        # Every seventh row is enough, as in `demur.heads.quality`.
        colour = pixels[:, 2::7].float().mean(dim=1).mean(dim=1)
        return {SUMMARY: torch.cat([*means, colour], dim=1)}


def torch_reader(backbone: Backbone, device: torch.device) -> Reader:
    """It reads with a copy, which stays on `device` when the backbone leaves for export."""
    summariser = Summariser(copy.deepcopy(backbone)).to(device)
    # TF32 would move the features away from those of the exported graph.
    torch.backends.cudnn.allow_tf32 = False

    @torch.no_grad()
    def read(pixels: Pixels) -> Vectors:
        found: Vectors = summariser(torch.tensor(pixels, device=device))[SUMMARY].numpy(force=True)
        return found

    return read


def collect(batches: Iterable[Vectors], *, title: str, total: int, progress: Progress) -> Tensor:
    with progress.steps(title, total) as advance:
        return torch.from_numpy(np.concatenate(list(counted(batches, advance))))

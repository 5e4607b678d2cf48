"""Runs `demur.heads.quality` in torch, on every stage's channel means and the mean colour."""

from functools import partial

import torch
from torch import Tensor, nn

from demur.heads.quality import COLOUR_AXES, fit_quality
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.layers import constants
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import Features


class Quality(Method):
    classifies = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.colour_axes, self.head = nn.Buffer(torch.tensor(COLOUR_AXES)), constants([])

    def forward(self, features: Features) -> Tensors:
        if not self.head:
            return {}
        mean, first, first_bias, last, last_bias = self.head
        hidden = torch.addmm(first_bias, self._summary(features) - mean, first).relu()
        return {"quality_logits": torch.addmm(last_bias, hidden, last)}

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        known = frozen.gather(frozen.train, self._summary)[0].numpy(force=True)
        read, real = partial(frozen.gather_pixels, read=self._summary), frozen.real_outliers
        self.head = constants(
            fit_quality(
                frozen.train.data, known, read, max_copies=8000, outliers=real, rng=frozen.rng
            )
        )

    def _summary(self, features: Features) -> Tensor:
        # Every seventh row is enough, and beside a small backbone the rest would cost time.
        colour = features.pixels[:, 2::7].float().mean(dim=1).mean(dim=1)
        return torch.cat([*features.stage_means, (colour + 1).log() @ self.colour_axes], dim=1)

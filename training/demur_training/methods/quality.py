"""Runs `demur.heads.quality` in torch, on every stage's channel means and the mean colour."""

from functools import partial

import torch
from torch import Tensor, nn

from demur.heads.quality import COLOUR_AXES, fit_quality
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.layers import constants
from demur_training.model.backbones import SmallCnn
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
        known = frozen.gather("train", self._summary)[0].numpy(force=True)
        built_in = isinstance(frozen.trunk.backbone, SmallCnn)
        self.head = constants(
            fit_quality(
                frozen.splits.train,
                known,
                partial(frozen.gather_pixels, read=self._summary),
                # Pretrained features already tell blur and noise, and each copy costs far more.
                max_copies=8000 if built_in else 800,
                outliers=frozen.real_outliers,
                rng=frozen.rng,
                progress=frozen.progress,
            )
        )

    def _summary(self, features: Features) -> Tensor:
        colour = (features.colour + 1).log() @ self.colour_axes
        return torch.cat([*features.stage_means, colour], dim=1)

"""Runs `demur.heads.mahalanobis` in torch, on the first and last stages."""

import torch
from torch import Tensor, nn

from demur.heads.mahalanobis import FIRST_SHARE, fit_mahalanobis
from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.layers import constants, unit_length
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import Features


class Mahalanobis(Method):
    classifies = False

    def __init__(self, setup: Setup, *, first_stage_share: float = FIRST_SHARE) -> None:
        super().__init__()
        self.share, self.ends = first_stage_share, nn.ModuleDict()

    def forward(self, features: Features) -> Tensors:
        return {"mahalanobis": features.distance}

    def _distance(self, features: Features) -> Tensor:
        distances: list[Tensor] = []
        for end, arrays in self.ends.items():
            origin, whitening, centres, offsets = arrays.parameters()
            white = (unit_length(_layers(features)[int(end)]) - origin) @ whitening
            nearest = nn.functional.linear(white, centres, offsets).argmax(dim=1)
            distances.append((white - centres.index_select(0, nearest)).norm(dim=1))
        return sum(distances[1:], distances[0])

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        joined, labels = frozen.gather("train", lambda each: torch.cat(_layers(each), dim=1))
        first = frozen.trunk.backbone.widths[0]
        layers = [each.numpy(force=True) for each in joined.tensor_split([first], dim=1)]
        ends = fit_mahalanobis(
            layers, labels.numpy(force=True), first_share=self.share, last_shrinkage=0.03
        )
        self.ends.update({str(end): constants(arrays) for end, arrays in ends.items()})
        self.ends.to(joined.device)
        frozen.trunk.measure_distance = self._distance


def _layers(features: Features) -> list[Tensor]:
    # Before the neck, which drops what does not tell the known classes apart.
    return [features.stage_means[0], features.stage_means[-1]]

"""Mahalanobis distance from the training features, at the network's two ends.

The neck knows what the classes look like, and is nearly blind to colour and noise. The first
stage is the reverse. Its smaller share lets a drifting stain or camera show in the p-values.
"""

import torch
from torch import Tensor, nn

from demur_training.methods.base import Method, Setup, Tensors
from demur_training.methods.layers import ClassDistances, class_gaussians, unit_length
from demur_training.model.frozen import Frozen
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_SHRINKAGES = (0.03, 0.001)


class Mahalanobis(Method):
    classifies = False

    def __init__(self, setup: Setup, *, first_stage_share: float = 0.2) -> None:
        super().__init__()
        self.widths = [EMBEDDING_WIDTH, setup.trunk.backbone.widths[0]]
        self.shares = [1 - first_stage_share, first_stage_share]
        self.late, self.early = (ClassDistances(width, setup.classes) for width in self.widths)
        self.weights = nn.Buffer(torch.ones(2))

    def forward(self, features: Features) -> Tensors:
        return {"mahalanobis": self._nearest(_ends(features)) @ self.weights}

    def fit_frozen(self, frozen: Frozen) -> None:
        joined, labels = frozen.gather(frozen.train, lambda each: torch.cat(_ends(each), dim=1))
        vectors = joined.split(self.widths, dim=1)
        ends = self.late, self.early
        for distances, features, shrinkage in zip(ends, vectors, _SHRINKAGES, strict=True):
            means, covariance = class_gaussians(features, labels, len(distances.centres))
            covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + 1e-9)
            distances.fit(means, covariance)
        # In units of a typical training image, which so scores about 1.
        sample = [each[:: 1 + len(each) // 1000] for each in vectors]
        typical = self._nearest(sample).median(dim=0).values.clamp(min=1e-3)
        self.weights.copy_(self.weights.new_tensor(self.shares) / typical)

    def _nearest(self, vectors: list[Tensor]) -> Tensor:
        return torch.cat([self.late.nearest(vectors[0]), self.early.nearest(vectors[1])], dim=1)


def _ends(features: Features) -> list[Tensor]:
    # Before the ReLU, which would hide half of what is odd about a class never seen.
    return [unit_length(features.projection), unit_length(features.stage_means[0])]

"""Virtual outlier synthesis: unlikely draws from Gaussians fitted to recent features."""

import torch
from torch import Tensor, nn

from demur_training.methods.layers import unit_length

_QUEUE = 500
_DRAWS = 1000
_KEPT = 50


class VirtualOutliers(nn.Module):
    """Its state is in buffers, so that a resumed run draws what an unbroken one would."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.queue = nn.Buffer(torch.zeros(classes, _QUEUE, width))
        self.seen = nn.Buffer(torch.zeros(classes, dtype=torch.long))
        self.pool = nn.Buffer(torch.zeros(classes * _KEPT, width))
        self.left = nn.Buffer(torch.tensor(0))

    @torch.no_grad()
    def remember(self, features: Tensor, labels: Tensor) -> None:
        members = nn.functional.one_hot(labels, len(self.seen))
        earlier = (members.cumsum(dim=0) * members).sum(dim=1) - 1
        self.queue[labels, (self.seen[labels] + earlier) % _QUEUE] = features
        self.seen.add_(members.sum(dim=0))

    @torch.no_grad()
    def draw(self, count: int) -> Tensor:
        """Unit vectors. The Gaussians are fitted again whenever the last fit's draws run out."""
        count = min(count, len(self.pool))
        if self.left < count:
            self._refill()
        self.left.sub_(count)
        return self.pool[int(self.left) : int(self.left) + count].clone()

    def _refill(self) -> None:
        classes, _, width = self.queue.shape
        device = self.queue.device
        filled = torch.arange(_QUEUE, device=device) < self.seen[:, None]
        features, labels = self.queue[filled].double(), filled.nonzero()[:, 0]
        means = self.queue.double().sum(dim=1) / filled.sum(dim=1, keepdim=True).clamp(min=1)
        residuals = features - means[labels]
        covariance = residuals.T @ residuals / len(features)
        spread = torch.linalg.cholesky(covariance + 1e-4 * torch.eye(width, device=device))
        # The covariance is shared, so the least likely draws are the longest standard ones.
        noise = torch.randn(classes, _DRAWS, width, device=device)
        longest = noise.square().sum(dim=2).topk(_KEPT).indices
        kept = noise.take_along_dim(longest[:, :, None], dim=1)
        outliers = unit_length(means.float()[:, None] + kept @ spread.float().T).flatten(0, 1)
        self.pool.copy_(outliers[torch.randperm(len(outliers), device=device)])
        self.left.fill_(len(outliers))

"""Sums up a grid of features, such as a transformer's patches, in two vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demur_training.recipe import Pooling

# As a share of half a side. In a plain mean, the background drowns a small subject.
_CENTRE_SPREAD = 0.3


class Pool(nn.Module):
    """`centre` suits a subject in the middle, and `whole` a texture or a flaw that is anywhere."""

    def __init__(self, grid: Sequence[int]) -> None:
        super().__init__()
        down, across = (torch.linspace(-1, 1, side) ** 2 for side in grid)
        central = (-(down[:, None] + across) / (2 * _CENTRE_SPREAD**2)).flatten().softmax(0)
        self.central = nn.Buffer(central, persistent=False)
        self.even = nn.Buffer(torch.full_like(central, 1 / len(central)), persistent=False)

    def forward(
        self, cells: Tensor, poolings: Sequence[Pooling], class_token: Tensor | None = None
    ) -> Tensor:
        """`cells` is (batch, cells row by row, channels). Each pooling gives twice the channels.

        A class token stands in for the plain mean. Without it, a shallow network's maps of the
        evidence point far worse.
        """
        cells, parts = cells.float(), []
        overall = _mean(self.even, cells) if class_token is None else class_token
        for pooling in poolings:
            if pooling == "centre":
                parts += [overall, _mean(self.central, cells)]
            else:
                mean = overall if class_token is None else _mean(self.even, cells)
                offsets = cells - mean[:, None]
                parts += [overall, (_mean(self.even, offsets * offsets) + 1e-6).sqrt()]
        return torch.cat(parts, dim=1)


def _mean(shares: Tensor, cells: Tensor) -> Tensor:
    if cells.requires_grad or len(shares) == 1:
        # The product's gradient is an outer product, and so is the product for one cell. On a GPU,
        # torch compiles that with Triton, which needs a C compiler.
        return (shares[:, None] * cells).sum(dim=1)
    return (shares[None] @ cells)[:, 0]

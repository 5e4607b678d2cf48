"""Freezes a network, and reads the features that its learned heads are finished on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from demur.datasets.splits import Splits
from demur.encoders.cache import Reader
from demur.heads.job import fitting_sample
from demur.progress import Progress
from demur_training.model.summaries import Summaries, collect
from demur_training.model.trunk import Features, Trunk

Split = Literal["train", "plugin", "tune"]


def freeze(network: nn.Module) -> None:
    """Switch to inference, with spectral norm folded into the weights."""
    network.eval()
    for module in list(network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    network.requires_grad_(False)


@dataclass(frozen=True)
class FrozenTrunk:
    trunk: Trunk
    summarise: Reader
    splits: Splits
    progress: Progress
    _summaries: dict[Split, Tensor] = field(default_factory=dict)

    def gather(
        self, split: Split, read: Callable[[Features], Tensor], *, maps: bool = False
    ) -> tuple[Tensor, Tensor]:
        """What `read` takes from each image's features, and the labels.

        The backbone runs once a split, unless `read` needs whole `maps`.
        """
        data = fitting_sample(getattr(self.splits, split))
        device = self.trunk.classifier.bias.device
        if maps:
            batches = (torch.tensor(pixels, device=device) for pixels in data.batches())
            found = torch.cat([read(self.trunk(pixels)) for pixels in batches])
        else:
            if split not in self._summaries:
                self._summaries[split] = collect(
                    map(self.summarise, data.batches()),
                    title=f"Reading the {split} split's features",
                    total=len(data),
                    progress=self.progress,
                )
            found = read(self.trunk(Summaries(self._summaries[split].to(device))))
        return found, torch.as_tensor(data.labels, dtype=torch.long, device=device)

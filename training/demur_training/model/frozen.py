"""Freezes a network, and reads the features that its remaining heads are fitted on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from demur.schema.arrays import Pixels, Vectors
from demur_training.model.device_images import DeviceImages
from demur_training.model.trunk import Features, Trunk

# More images would not move a mean or a covariance, and memory stays bounded.
_MAX_IMAGES = 12_000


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
    int8_twin: Trunk | None
    """The trunk as the int8 graph will compute it, if there may be one."""
    train: DeviceImages
    plugin: DeviceImages
    """Held out from the trunk's training."""
    tune: DeviceImages
    real_outliers: Pixels | None
    rng: np.random.Generator

    def gather(
        self, images: DeviceImages, read: Callable[[Features], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """What `read` takes from each image's features, and the labels."""
        pairs = [
            (read(self.trunk(pixels)), labels) for pixels, labels in images.batches(_MAX_IMAGES)
        ]
        features, labels = zip(*pairs, strict=True)
        return torch.cat(features), torch.cat(labels)

    def gather_pixels(
        self, batches: Iterable[Pixels], read: Callable[[Features], Tensor]
    ) -> Vectors:
        """Read odd images. int8 strays furthest on them, so its twin takes every other batch."""
        trunks = cycle([self.trunk, self.int8_twin or self.trunk])
        pixels = (torch.tensor(batch, device=self.train.labels.device) for batch in batches)
        return torch.cat([read(next(trunks)(batch)) for batch in pixels]).numpy(force=True)

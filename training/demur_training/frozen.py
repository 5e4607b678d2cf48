"""What a method gets once the trunk is frozen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from demur.schema.arrays import Pixels
from demur_training.batches import DeviceImages
from demur_training.trunk import Features, Trunk

# More images would not move a mean or a covariance, and memory stays bounded.
_MAX_IMAGES = 12_000


@dataclass(frozen=True)
class Frozen:
    trunk: Trunk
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
    ) -> Tensor:
        device = self.train.labels.device
        return torch.cat([read(self.trunk(torch.tensor(each, device=device))) for each in batches])

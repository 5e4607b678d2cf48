"""What a method gets once the trunk is frozen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from demur.schema.arrays import Pixels
from demur_training.model.device_images import DeviceImages
from demur_training.model.trunk import Features, Trunk

# More images would not move a mean or a covariance, and memory stays bounded.
_MAX_IMAGES = 12_000


@dataclass(frozen=True)
class Frozen:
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
    ) -> Tensor:
        """For unusual images, on which int8 strays furthest: its twin takes every other batch."""
        device, trunks = (
            self.train.labels.device,
            cycle([self.trunk, self.int8_twin or self.trunk]),
        )
        return torch.cat([read(next(trunks)(torch.tensor(b, device=device))) for b in batches])

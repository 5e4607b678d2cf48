"""Training images as tensors on the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from demur.datasets.labelled import LabelledImages

_GPU_SHARE_FOR_DATA = 0.25
_BATCH = 128


class DeviceImages:
    """Held on the GPU if they fit. Otherwise each batch is read from memory or the disk cache."""

    def __init__(self, data: LabelledImages, device: torch.device) -> None:
        self.data = data
        self.labels = torch.as_tensor(data.labels, dtype=torch.long, device=device)
        self._resident: Tensor | None = None
        size = len(data) * data.store[0].nbytes
        if (
            device.type == "cuda"
            and size < _GPU_SHARE_FOR_DATA * torch.cuda.mem_get_info(device)[0]
        ):
            self._resident = torch.cat([torch.tensor(b, device=device) for b in data.batches(1024)])

    def __len__(self) -> int:
        return len(self.data)

    def take(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels and labels. `positions` is on the CPU."""
        if self._resident is not None:
            return self._resident[positions], self.labels[positions]
        pixels = torch.from_numpy(self.data.pixels(positions.numpy()))
        return pixels.to(self.labels.device), self.labels[positions]

    def batches(self, limit: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """All images in order, or `limit` of them evenly spread."""
        count = min(len(self), limit or len(self))
        positions = torch.from_numpy(np.arange(count) * len(self) // count)
        return map(self.take, positions.split(_BATCH))

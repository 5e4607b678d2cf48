"""What the epochs draw their batches from: pixels, or a frozen backbone's summaries of them."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from demur.datasets.labelled import LabelledImages
from demur.encoders.cache import Reader
from demur.progress import Progress
from demur.schema.arrays import Pixels, Vectors
from demur_training.loop.augmentation import augment
from demur_training.model.summaries import Summaries, collect
from demur_training.recipe import Augmentation

_GPU_SHARE_FOR_DATA = 0.25
_BATCH = 64
# Each view costs a pass of the backbone, and helps the more, the fewer images there are.
_VIEWS_IN_ALL = 20_000
_MAX_VIEWS = 8


class DeviceImages:
    """Held on the GPU if they fit. Otherwise each batch is read from memory or the disk cache."""

    def __init__(
        self, store: Pixels, rows: np.ndarray, device: torch.device, kind: Augmentation
    ) -> None:
        self._store, self._rows, self._device, self._kind = store, rows, device, kind
        self._resident: Tensor | None = None
        size = len(rows) * store[0].nbytes
        if (
            device.type == "cuda"
            and size < _GPU_SHARE_FOR_DATA * torch.cuda.mem_get_info(device)[0]
        ):
            parts = torch.arange(len(rows)).split(1024)
            self._resident = torch.cat([self.take(part, varied=False) for part in parts])

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, positions: Tensor, *, varied: bool) -> Tensor:
        if self._resident is None:
            pixels = torch.tensor(self._store[self._rows[positions.numpy()]], device=self._device)
        else:
            pixels = self._resident[positions.to(self._device, non_blocking=True)]
        return augment(pixels, self._kind) if varied else pixels


class StoredViews:
    """Summaries, as (views, images, numbers). The first view is the image as it is."""

    def __init__(self, summaries: Tensor, device: torch.device) -> None:
        self._summaries = summaries.to(device)

    def __len__(self) -> int:
        return self._summaries.shape[1]

    def take(self, positions: Tensor, *, varied: bool) -> Summaries:
        views = torch.randint(len(self._summaries) if varied else 1, positions.shape)
        return Summaries(self._summaries[views, positions])


Inputs: TypeAlias = DeviceImages | StoredViews
"""Each takes positions on the CPU, and gives a batch on the device, augmented if `varied`."""


def read_views(
    readers: Sequence[Reader], data: LabelledImages, kind: Augmentation, progress: Progress
) -> Tensor:
    """Each image as it is, then varied. Each view has its reader, and the last reads all the rest.

    A view depends only on its image and its number, so that the cache finds it in any run.
    """
    views = min(max(_VIEWS_IN_ALL // len(data), 2), _MAX_VIEWS)

    def varied(row: int, view: int) -> Tensor:
        # Not torch.manual_seed, which takes longer than the view.
        torch.default_generator.manual_seed(int.from_bytes(data.digests[row][:7]) + view)
        return augment(torch.tensor(data.pixels(slice(row, row + 1))), kind, view=view)

    def others() -> Iterator[Vectors]:
        for view in range(1, views):
            read = readers[min(view, len(readers) - 1)]
            for rows in torch.arange(len(data)).split(_BATCH):
                batch = torch.cat([varied(row, view) for row in rows.tolist()])
                yield read(batch.round().byte().numpy())

    count, first = len(data), map(readers[0], data.batches(_BATCH))
    plain = collect(first, title="Reading the training images", total=count, progress=progress)
    with torch.random.fork_rng(devices=[]):
        title = f"Reading {views - 1} more views of each"
        rest = collect(others(), title=title, total=(views - 1) * count, progress=progress)
    return torch.cat([plain, rest]).view(views, count, -1)

"""What the epochs draw their batches from: pixels, or a frozen backbone's summaries of them."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from demur.datasets.labelled import LabelledImages
from demur.progress import Progress
from demur.schema.arrays import Pixels
from demur_training.loop.augmentation import augment
from demur_training.model.summaries import Reader, read_all
from demur_training.recipe import Augmentation

_GPU_SHARE_FOR_DATA = 0.25
_BATCH = 64
# Each view costs a pass of the backbone, and helps the more, the fewer images there are.
_VIEWS_IN_ALL = 20_000
_MAX_VIEWS = 8


class Inputs(Protocol):
    def __len__(self) -> int: ...

    def take(self, positions: Tensor, *, varied: bool) -> Tensor:
        """A batch on the device, augmented if `varied`. `positions` is on the CPU."""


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

    def take(self, positions: Tensor, *, varied: bool) -> Tensor:
        views = torch.randint(len(self._summaries) if varied else 1, positions.shape)
        return self._summaries[views, positions]


def read_views(
    exact: Reader, fast: Reader, data: LabelledImages, kind: Augmentation, progress: Progress
) -> Tensor:
    """Each image as it is, by `exact`, then varied, by `fast`: so the heads meet both graphs.

    A view depends only on its image and its number, so that the cache finds it in any run.
    """
    views = min(max(_VIEWS_IN_ALL // len(data), 2), _MAX_VIEWS)

    def varied(row: int, view: int) -> Tensor:
        # Not torch.manual_seed, which takes longer than the view.
        torch.default_generator.manual_seed(int.from_bytes(data.digests[row][:7]) + view)
        return augment(torch.tensor(data.pixels(slice(row, row + 1))), kind, view=view)

    def batches() -> Iterator[Pixels]:
        for view in range(1, views):
            for rows in torch.arange(len(data)).split(_BATCH):
                yield torch.cat([varied(row, view) for row in rows.tolist()]).round().byte().numpy()

    read, count = partial(read_all, progress=progress), len(data)
    plain = read(exact, data.batches(_BATCH), title="Reading the training images", total=count)
    with torch.random.fork_rng(devices=[]):
        title = f"Reading {views - 1} more views of each"
        others = read(fast, batches(), title=title, total=(views - 1) * count)
    return torch.cat([plain, others]).view(views, count, -1)

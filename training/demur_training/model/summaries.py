"""Reads images' summaries through a backbone whose weights no longer change."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from demur.progress import Progress, counted
from demur.schema.arrays import Pixels, Vectors
from demur.schema.manifest import Precision
from demur_training.model.backbones import SUMMARY, Backbone, Summariser

Reader: TypeAlias = Callable[[Pixels], Vectors]


@dataclass(frozen=True)
class ExportedBackbone:
    """A pretrained backbone as graphs from pixels to summaries, which any heads can follow."""

    backbone: Backbone
    graphs: Mapping[Precision, bytes]
    readers: Mapping[Precision, Reader]
    """Each runs its graph on the CPU, or finds the result in the cache."""

    def readers_on(self, device: torch.device) -> list[Reader]:
        """float32 first. On a GPU, torch computes it sooner than a cache could find it."""
        readers = dict(self.readers)
        if device.type == "cuda":
            readers["float32"] = torch_reader(self.backbone.to(device))
        return list(readers.values())


def torch_reader(backbone: Backbone) -> Reader:
    return partial(_summarise, Summariser(backbone))


@torch.no_grad()
def _summarise(summariser: Summariser, pixels: Pixels) -> Vectors:
    inputs = torch.tensor(pixels, device=summariser.backbone.mean.device)
    summaries: Vectors = summariser(inputs)[SUMMARY].numpy(force=True)
    return summaries


def read_all(
    read: Reader, batches: Iterable[Pixels], *, title: str, total: int, progress: Progress
) -> torch.Tensor:
    with progress.steps(title, total) as advance:
        return torch.from_numpy(np.concatenate([read(each) for each in counted(batches, advance)]))

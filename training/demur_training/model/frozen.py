"""Freezes a network, and reads the features that its remaining heads are fitted on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.progress import Progress
from demur.schema.arrays import Pixels, Vectors
from demur_training.model.summaries import Reader, read_all
from demur_training.model.trunk import Features, Trunk

Split = Literal["train", "plugin", "tune"]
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
    readers: Sequence[Reader]
    """The backbone as each graph will compute it, float32 first."""
    splits: Splits
    real_outliers: Pixels | None
    rng: np.random.Generator
    progress: Progress
    _summaries: dict[Split, Tensor] = field(default_factory=dict)

    def gather(
        self, split: Split, read: Callable[[Features], Tensor], *, maps: bool = False
    ) -> tuple[Tensor, Tensor]:
        """What `read` takes from each image's features, and the labels.

        The backbone runs once a split, unless `read` needs whole `maps`.
        """
        data = self._sample(split)
        if maps:
            parts = [read(self._features(torch.tensor(pixels))) for pixels in data.batches()]
            found = torch.cat(parts)
        else:
            if split not in self._summaries:
                self._summaries[split] = read_all(
                    self.readers[0],
                    data.batches(),
                    title=f"Reading the {split} split's features",
                    total=len(data),
                    progress=self.progress,
                )
            found = read(self._features(self._summaries[split]))
        return found, torch.as_tensor(data.labels, dtype=torch.long, device=found.device)

    def gather_pixels(
        self, batches: Iterable[Pixels], read: Callable[[Features], Tensor]
    ) -> Vectors:
        """Read odd images. int8 strays furthest on them, so it takes every other batch."""
        readers = cycle(self.readers)
        summaries = np.concatenate([next(readers)(batch) for batch in batches])
        return read(self._features(torch.from_numpy(summaries))).numpy(force=True)

    def _features(self, inputs: Tensor) -> Features:
        features: Features = self.trunk(inputs.to(self.trunk.classifier.weight.device))
        return features

    def _sample(self, split: Split) -> LabelledImages:
        data: LabelledImages = getattr(self.splits, split)
        if len(data) <= _MAX_IMAGES:
            return data
        by_class = data.labels.argsort(kind="stable")
        spread = by_class[np.arange(_MAX_IMAGES) * len(data) // _MAX_IMAGES]
        return data.subset(np.union1d(spread, np.unique(data.labels, return_index=True)[1]))

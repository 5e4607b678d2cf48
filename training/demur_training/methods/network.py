"""One trunk with every method's head on it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages
from demur_training.methods import METHODS
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.backbones import create_backbone
from demur_training.model.trunk import Trunk
from demur_training.recipe import Recipe


class Network(nn.Module):
    """Its `forward` is the graph that is exported: uint8 pixels to named arrays."""

    def __init__(self, recipe: Recipe, train: LabelledImages) -> None:
        super().__init__()
        classes = len(train.classes)
        backbone = create_backbone(recipe.backbone, recipe.size)
        mean, std = backbone.normalisation or _grey_statistics(train)
        self.trunk = Trunk(backbone, classes=classes, mean=mean, std=std)
        self.int8_twin: Trunk | None = None  # set once the trunk is frozen
        self.alone = sum(METHODS[name].classifies for name in recipe.methods) == 1
        counts = np.bincount(train.labels, minlength=classes).tolist()
        setup = Setup(self.trunk, counts, self.alone)
        self.methods: dict[str, Method] = {
            name: METHODS[name](setup, **recipe.options.get(name, {})) for name in recipe.methods
        }
        self.heads = nn.ModuleDict(self.methods)
        self.classifiers = [name for name, method in self.methods.items() if method.classifies]
        for method in self.methods.values():
            method.requires_grad_(method.classifies)

    @property
    def needs_outliers(self) -> bool:
        return any(method.needs_outliers for method in self.methods.values())

    def score_names(self, methods: Iterable[str] | None = None) -> list[str]:
        """The entries of `demur.scores.METHODS` that read these methods' outputs."""
        names = (self.methods[name].scored_as or name for name in methods or self.methods)
        return list(dict.fromkeys(names))

    def forward(self, pixels: Tensor) -> Tensors:
        features = self.trunk(pixels)
        return {k: v for method in self.methods.values() for k, v in method(features).items()}


class Objective(nn.Module):
    """The network's losses, as a module so that several processes can share a batch."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, pixels: Tensor, labels: Tensor, outliers: Tensor | None, progress: float
    ) -> Tensors:
        trunk, count = self.network.trunk, len(labels)
        if outliers is None:
            step = Step(trunk(pixels), labels, None, progress)
        elif self.network.alone:
            both = trunk(torch.cat([pixels, outliers]))
            step = Step(both.rows(slice(count)), labels, both.rows(slice(count, None)), progress)
        else:
            # Outliers that shape a shared trunk, or its batch norm, cost every head accuracy.
            with torch.no_grad():
                foreign = trunk.eval()(outliers)
            step = Step(trunk.train()(pixels), labels, foreign, progress)
        terms = {
            f"{name}.{term}": value
            for name in self.network.classifiers
            for term, value in self.network.methods[name].loss(step).items()
        }
        total = torch.stack([terms[f"{name}.loss"] for name in self.network.classifiers]).mean()
        return {"loss": total} | {name: value.detach() for name, value in terms.items()}


def _grey_statistics(train: LabelledImages) -> tuple[list[float], list[float]]:
    """One whole-number mean for all channels, so that int8 can take pixels as they are."""
    sample = train.pixels(slice(None, None, 1 + len(train) // 256))
    return [round(sample.mean()) / 255], [max(float(sample.std()), 1) / 255]

"""One trunk with every method's head on it."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages
from demur_training.methods import METHODS
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.backbones import Backbone
from demur_training.model.summaries import ExportedBackbone
from demur_training.model.trunk import Trunk
from demur_training.recipe import Recipe


class Network(nn.Module):
    """Its `forward` is the graph that is exported: uint8 pixels, or summaries, to named arrays."""

    def __init__(self, recipe: Recipe, train: LabelledImages, backbone: Backbone) -> None:
        super().__init__()
        classes = len(train.classes)
        self.trunk = Trunk(backbone, classes=classes)
        # Set once the trunk is frozen: the first if it is built in, and the second if pretrained.
        self.int8_twin: Trunk | None = None
        self.exported: ExportedBackbone | None = None
        self.alone = sum(METHODS[name].classifies for name in recipe.methods) == 1
        counts = np.bincount(train.labels, minlength=classes).tolist()
        if recipe.pretrained:
            # With the priors given, no weight is spent on pushing rare classes down (Menon, 2021).
            self.trunk.classifier.bias.data = (torch.tensor(counts) / sum(counts)).log()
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

    def forward(self, inputs: Tensor) -> Tensors:
        features = self.trunk(inputs)
        return {k: v for method in self.methods.values() for k, v in method(features).items()}


class Objective(nn.Module):
    """The network's losses, as a module so that several processes can share a batch."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, inputs: Tensor, labels: Tensor, outliers: Tensor | None, progress: float
    ) -> Tensors:
        trunk, count = self.network.trunk, len(labels)
        if outliers is None:
            step = Step(trunk(inputs), labels, None, progress)
        elif self.network.alone:
            both = trunk(torch.cat([inputs, outliers]))
            step = Step(both.rows(slice(count)), labels, both.rows(slice(count, None)), progress)
        else:
            # Outliers that shape a shared trunk, or its batch norm, cost every head accuracy.
            with torch.no_grad():
                foreign = trunk.eval()(outliers)
            step = Step(trunk.train()(inputs), labels, foreign, progress)
        terms = {
            f"{name}.{term}": value
            for name in self.network.classifiers
            for term, value in self.network.methods[name].loss(step).items()
        }
        total = torch.stack([terms[f"{name}.loss"] for name in self.network.classifiers]).mean()
        return {"loss": total} | {name: value.detach() for name, value in terms.items()}

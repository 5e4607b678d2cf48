"""One trunk with every method's head on it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages
from demur_training.methods import METHODS
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.backbones import Backbone
from demur_training.model.summaries import Batch, concatenate
from demur_training.model.trunk import Features, Trunk
from demur_training.recipe import Recipe


class Network(nn.Module):
    """Its `forward` is the encoder that is exported: the learned heads' outputs, and features."""

    def __init__(self, recipe: Recipe, train: LabelledImages, backbone: Backbone) -> None:
        super().__init__()
        classes = len(train.classes)
        self.trunk = Trunk(backbone, classes=classes, frozen=recipe.freeze)
        self.alone = sum(METHODS[name].classifies for name in recipe.methods) == 1
        counts = np.bincount(train.labels, minlength=classes).tolist()
        if not self.trunk.built_in:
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

    @property
    def heads_to_fit(self) -> dict[str, Mapping[str, object]]:
        methods = self.methods.items()
        return {name: m.head_options for name, m in methods if m.head_options is not None}

    def score_names(self, *, fitted: bool = False) -> list[str]:
        """The entries of `demur.scores.METHODS` that read the outputs of the methods that classify
        or, once their heads are `fitted`, of all."""
        own = self.heads_to_fit if fitted else {}
        methods = self.methods if fitted else self.classifiers
        names = (name if name in own else self.methods[name].scored_as or name for name in methods)
        return list(dict.fromkeys(names))

    def forward(self, inputs: Batch) -> Tensors:
        features: Features = self.trunk(inputs)
        outputs = {k: v for method in self.methods.values() for k, v in method(features).items()}
        return outputs | features.named()


class Objective(nn.Module):
    """The network's losses, as a module so that several processes can share a batch."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, inputs: Batch, labels: Tensor, outliers: Batch | None, progress: float
    ) -> Tensors:
        trunk, count = self.network.trunk, len(labels)
        if outliers is None:
            step = Step(trunk(inputs), labels, None, progress)
        elif self.network.alone:
            both = trunk(concatenate(inputs, outliers))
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

"""Sampled predictions for C_k: dropout on the head, dropout everywhere, or an ensemble."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.methods.layers import fixed_masks
from demur_training.model.backbones import SmallCnn
from demur_training.model.trunk import EMBEDDING_WIDTH, Features


class HeadDropout(Method):
    """The backbone runs once; only the last layer is sampled, with masks fixed by `mask_seed`."""

    masks: Tensor

    def __init__(
        self, setup: Setup, *, rate: float = 0.4, samples: int = 30, mask_seed: int = 0
    ) -> None:
        super().__init__()
        _check_sampling(samples, rate)
        self.rate = rate
        self.classifier = nn.Linear(EMBEDDING_WIDTH, setup.classes)
        self.register_buffer(
            "masks", fixed_masks(samples, EMBEDDING_WIDTH, rate=rate, seed=mask_seed)
        )

    def forward(self, features: Features) -> Tensors:
        return {"dropout_logits": sampled_logits(features.embedding, self.classifier, self.masks)}

    def loss(self, step: Step) -> Tensors:
        logits = self.classifier(dropout(step.features.embedding, self.rate))
        return {"loss": cross_entropy(logits, step.labels)}


def sampled_logits(embedding: Tensor, classifier: nn.Linear, masks: Tensor) -> Tensor:
    """(batch, samples, classes). Masking the weights makes all samples one matrix product."""
    weights = (masks[:, None] * classifier.weight).flatten(0, 1)
    logits = nn.functional.linear(embedding, weights, classifier.bias.repeat(len(masks)))
    return logits.reshape(-1, len(masks), classifier.out_features)


class McDropout(Method):
    """Whole-network passes that drop channels after every stage, with batch norm frozen."""

    def __init__(
        self, setup: Setup, *, rate: float = 0.05, samples: int = 30, mask_seed: int = 0
    ) -> None:
        super().__init__()
        _check_sampling(samples, rate)
        if not isinstance(setup.trunk.backbone, SmallCnn):
            raise UsageError("mc_dropout needs the built-in backbone. Use dropout with others.")
        self.head = HeadDropout(setup, samples=samples, mask_seed=mask_seed)
        self.widths = list(setup.trunk.backbone.widths)
        setup.trunk.channel_dropout = rate
        masks = fixed_masks(samples, sum(self.widths), rate=rate, seed=mask_seed + 1)
        self.masks = nn.Buffer(masks)

    def forward(self, features: Features) -> Tensors:
        samples, batch = len(self.masks), features.pixels.shape[0]
        copies = features.pixels[:, None].expand(-1, samples, -1, -1, -1).flatten(0, 1)
        passes = features.trunk(copies, self.masks.repeat(batch, 1).split(self.widths, dim=1))
        embeddings = passes.embedding.unflatten(0, (-1, samples)) * self.head.masks
        return {"mc_dropout_logits": self.head.classifier(embeddings)}

    def loss(self, step: Step) -> Tensors:
        return self.head.loss(step)


class Ensemble(Method):
    """The trunk and further copies of it from other random starts, each with its own loss."""

    trains_logits = True

    def __init__(self, setup: Setup, *, members: int = 5) -> None:
        super().__init__()
        _check_sampling(members)
        others = [copy.deepcopy(setup.trunk) for _ in range(members - 1)]
        self.others = nn.ModuleList(others)
        for member in others:
            pretrained = setup.trunk.backbone.normalisation is not None
            for part in (member.neck, member.classifier) if pretrained else (member,):
                for layer in part.modules():
                    if isinstance(layer, nn.Conv2d | nn.Linear):
                        layer.reset_parameters()

    def forward(self, features: Features) -> Tensors:
        logits = [features.logits, *(member(features.pixels).logits for member in self.others)]
        return {"logits": features.logits, "ensemble_logits": torch.stack(logits, dim=1)}

    def loss(self, step: Step) -> Tensors:
        members = self(step.features)["ensemble_logits"].unbind(dim=1)
        return {"loss": torch.stack([cross_entropy(each, step.labels) for each in members]).sum()}


def _check_sampling(samples: int, rate: float = 0.5) -> None:
    if samples < 2 or not 0 < rate < 1:
        raise UsageError("C_k needs at least 2 samples, and a dropout rate between 0 and 1.")

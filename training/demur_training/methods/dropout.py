"""Sampled predictions for C_k: a last-layer posterior, dropout everywhere, or an ensemble."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from demur.heads.posterior import SAMPLES
from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.methods.layers import fixed_masks
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_HEAD_RATE = 0.4


class HeadDropout(Method):
    """Trains the trunk's classifier with dropout, for `demur.heads.posterior` to sample."""

    trains_logits = True
    scored_as = "softmax"

    def __init__(
        self, setup: Setup, *, rate: float = _HEAD_RATE, samples: int = SAMPLES, mask_seed: int = 0
    ) -> None:
        super().__init__()
        _check_sampling(samples, rate)
        self.rate, self.head_options = rate, {"samples": samples, "mask_seed": mask_seed}

    def forward(self, features: Features) -> Tensors:
        return {"logits": features.logits}

    def loss(self, step: Step) -> Tensors:
        return _dropout_loss(step, self.rate)


def _dropout_loss(step: Step, rate: float) -> Tensors:
    logits = step.features.trunk.classifier(dropout(step.features.embedding, rate))
    return {"loss": cross_entropy(logits, step.labels)}


class McDropout(Method):
    """Whole-network passes that drop channels after every stage, with batch norm frozen."""

    trains_logits = True

    def __init__(
        self, setup: Setup, *, rate: float = 0.05, samples: int = 30, mask_seed: int = 0
    ) -> None:
        super().__init__()
        _check_sampling(samples, rate)
        if not setup.trunk.built_in:
            raise UsageError("mc_dropout needs the built-in backbone. Use dropout with others.")
        self.head_masks = nn.Buffer(
            fixed_masks(samples, EMBEDDING_WIDTH, rate=_HEAD_RATE, seed=mask_seed)
        )
        self.widths = list(setup.trunk.widths)
        setup.trunk.channel_dropout = rate
        masks = fixed_masks(samples, sum(self.widths), rate=rate, seed=mask_seed + 1)
        self.masks = nn.Buffer(masks)

    def forward(self, features: Features) -> Tensors:
        assert isinstance(features.inputs, Tensor)
        samples, batch = len(self.masks), features.inputs.shape[0]
        copies = features.inputs[:, None].expand(-1, samples, -1, -1, -1).flatten(0, 1)
        passes = features.trunk(copies, self.masks.repeat(batch, 1).split(self.widths, dim=1))
        embeddings = passes.embedding.unflatten(0, (-1, samples)) * self.head_masks
        return {"mc_dropout_logits": features.trunk.classifier(embeddings)}

    def loss(self, step: Step) -> Tensors:
        return _dropout_loss(step, _HEAD_RATE)


class Ensemble(Method):
    """The trunk and further copies of it from other random starts, each with its own loss."""

    trains_logits = True

    def __init__(self, setup: Setup, *, members: int = 5) -> None:
        super().__init__()
        _check_sampling(members)
        others = [copy.deepcopy(setup.trunk) for _ in range(members - 1)]
        self.others = nn.ModuleList(others)
        for member in others:
            for layer in (*member.new_layers(), member.classifier):
                layer.reset_parameters()

    def forward(self, features: Features) -> Tensors:
        logits = [features.logits, *(member(features.inputs).logits for member in self.others)]
        return {"logits": features.logits, "ensemble_logits": torch.stack(logits, dim=1)}

    def loss(self, step: Step) -> Tensors:
        members = self(step.features)["ensemble_logits"].unbind(dim=1)
        return {"loss": torch.stack([cross_entropy(each, step.labels) for each in members]).sum()}


def _check_sampling(samples: int, rate: float = 0.5) -> None:
    if samples < 2 or not 0 < rate < 1:
        raise UsageError("C_k needs at least 2 samples, and a dropout rate between 0 and 1.")

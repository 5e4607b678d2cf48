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
_CHANNEL_RATE = 0.05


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
    """Passes with the dropout of training left on, and batch norm frozen.

    The built-in backbone drops channels after every stage. A pretrained one was not trained with
    dropout, so it runs once, and the passes begin at its features.
    """

    trains_logits = True

    def __init__(
        self, setup: Setup, *, rate: float | None = None, samples: int = 30, mask_seed: int = 0
    ) -> None:
        super().__init__()
        if (trunk := setup.trunk).built_in:
            self.widths = list(trunk.widths)
            trunk.channel_dropout = rate = _CHANNEL_RATE if rate is None else rate
        else:
            self.widths = [trunk.pooled_width]
            [layer] = (each for each in trunk.neck if isinstance(each, nn.Dropout))
            layer.p = rate = layer.p if rate is None else rate
        _check_sampling(samples, rate)
        self.head_masks = nn.Buffer(
            fixed_masks(samples, EMBEDDING_WIDTH, rate=_HEAD_RATE, seed=mask_seed)
        )
        masks = fixed_masks(samples, sum(self.widths), rate=rate, seed=mask_seed + 1)
        self.masks = nn.Buffer(masks)

    def forward(self, features: Features) -> Tensors:
        trunk, samples = features.trunk, len(self.masks)
        masks = self.masks.repeat(features.pooled.shape[0], 1)
        if trunk.built_in:
            assert isinstance(features.inputs, Tensor)
            copies = features.inputs[:, None].expand(-1, samples, -1, -1, -1).flatten(0, 1)
            passes = trunk(copies, masks.split(self.widths, dim=1)).embedding
        else:
            passes = features.pooled[:, None].expand(-1, samples, -1).flatten(0, 1)
            for layer in trunk.neck:
                passes = passes * masks if isinstance(layer, nn.Dropout) else layer(passes)
        embeddings = passes.unflatten(0, (-1, samples)) * self.head_masks
        return {"mc_dropout_logits": trunk.classifier(embeddings)}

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

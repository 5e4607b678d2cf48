"""Sampled predictions for C_k: a last-layer posterior, dropout everywhere, or an ensemble."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from demur.heads.posterior import SAMPLES, Readings, fit_posterior
from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.methods.layers import constants, fixed_masks
from demur_training.model.backbones import SmallCnn
from demur_training.model.frozen import FrozenTrunk, Split
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_HEAD_RATE = 0.4


class HeadDropout(Method):
    """Trains the trunk's classifier with dropout, then samples it by `demur.heads.posterior`."""

    trains_logits = True

    def __init__(
        self, setup: Setup, *, rate: float = _HEAD_RATE, samples: int = SAMPLES, mask_seed: int = 0
    ) -> None:
        super().__init__()
        _check_sampling(samples, rate)
        self.rate, self.samples, self.seed = rate, samples, mask_seed
        self.moves: nn.ParameterList | None = None

    def forward(self, features: Features) -> Tensors:
        if self.moves is None:
            return {"dropout_logits": features.logits[:, None].expand(-1, self.samples, -1)}
        weights, bias = self.moves.parameters()
        widening = (features.distance * features.distance).clamp(self.near, self.far)
        moves = torch.addmm(bias, features.embedding, weights) * widening[:, None]
        moves = moves.reshape(-1, self.samples, len(bias) // self.samples)
        return {"dropout_logits": (self.sharpness * features.logits)[:, None] + moves}

    def loss(self, step: Step) -> Tensors:
        return _dropout_loss(step, self.rate)

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        def read(each: Features) -> Tensor:
            return torch.column_stack([each.embedding, each.logits, each.distance])

        def gather(split: Split) -> Readings:
            rows, labels = (each.numpy(force=True) for each in frozen.gather(split, read))
            embedding, logits = np.hsplit(rows[:, :-1], [EMBEDDING_WIDTH])
            return Readings(labels, embedding, logits, rows[:, -1])

        train, tune = gather("train"), gather("tune")
        rng = np.random.default_rng(self.seed)
        posterior = fit_posterior(train.features, train.logits, tune, samples=self.samples, rng=rng)
        self.sharpness, self.near, self.far = posterior.sharpness, posterior.near, posterior.far
        self.moves = constants([posterior.weights, posterior.bias])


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
        if not isinstance(setup.trunk.backbone, SmallCnn):
            raise UsageError("mc_dropout needs the built-in backbone. Use dropout with others.")
        self.head_masks = nn.Buffer(
            fixed_masks(samples, EMBEDDING_WIDTH, rate=_HEAD_RATE, seed=mask_seed)
        )
        self.widths = list(setup.trunk.backbone.widths)
        setup.trunk.channel_dropout = rate
        masks = fixed_masks(samples, sum(self.widths), rate=rate, seed=mask_seed + 1)
        self.masks = nn.Buffer(masks)

    def forward(self, features: Features) -> Tensors:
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
            pretrained = not isinstance(member.backbone, SmallCnn)
            for part in (member.neck, member.classifier) if pretrained else (member,):
                for layer in part.modules():
                    if isinstance(layer, nn.Conv2d | nn.Linear):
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

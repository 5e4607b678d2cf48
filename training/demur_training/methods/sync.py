"""The SYNC loss ("Selective Prior Synchronization via SYNC Loss"), and SelectiveNet under it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from demur.scores.sync import SMP_GAMMA
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_COVERAGE_WEIGHT = 32
_AUXILIARY_SHARE = 0.5


def sync_loss(
    logits: Tensor,
    auxiliary: Tensor,
    selection: Tensor,
    labels: Tensor,
    *,
    gamma: float,
    beta: float = 1.0,
    coverage: float = 0.8,
    detach_target: bool = False,
) -> Tensors:
    """`selection` is the head's output after the sigmoid. With `beta=0` this is SelectiveNet."""
    phi = selection.mean()
    risk = (selection * cross_entropy(logits, labels, reduction="none")).mean() / phi.clamp(1e-6)
    penalty = _COVERAGE_WEIGHT * (coverage - phi).clamp(min=0) ** 2
    smp = torch.exp(gamma * logits.log_softmax(dim=1).amax(dim=1))
    sync = ((selection - (smp.detach() if detach_target else smp)) ** 2).mean()
    plain = cross_entropy(auxiliary, labels)
    loss = torch.lerp(risk + penalty + beta * sync, plain, _AUXILIARY_SHARE)
    terms = {"coverage": phi, "risk": risk, "penalty": penalty, "sync": sync, "auxiliary": plain}
    return {"loss": loss} | terms


class Sync(Method):
    trains_logits = True
    output = "sync_logit"

    def __init__(
        self,
        setup: Setup,
        *,
        gamma: float = SMP_GAMMA,
        beta: float = 1.0,
        coverage: float = 0.8,
        detach_target: bool = False,
    ) -> None:
        super().__init__()
        self.gamma, self.beta = gamma, beta
        self.coverage, self.detach_target = coverage, detach_target
        hidden = 512 if setup.alone else 32
        self.hidden = nn.Sequential(
            nn.Linear(EMBEDDING_WIDTH, hidden), nn.ReLU(), nn.BatchNorm1d(hidden)
        )
        self.select = nn.Linear(hidden, 1)
        self.auxiliary = nn.Linear(EMBEDDING_WIDTH, setup.classes)

    def forward(self, features: Features) -> Tensors:
        # The division starts the head near one half.
        logit = self.select(self.hidden(features.embedding) / 10).squeeze(-1)
        return {"logits": features.logits, self.output: logit}

    def loss(self, step: Step) -> Tensors:
        return sync_loss(
            step.features.logits,
            self.auxiliary(step.features.embedding),
            self(step.features)[self.output].sigmoid(),
            step.labels,
            gamma=self.gamma,
            beta=self.beta,
            coverage=self.coverage,
            detach_target=self.detach_target,
        )


class SelectiveNet(Sync):
    output = "selectivenet_logit"

    def __init__(self, setup: Setup, *, coverage: float = 0.8) -> None:
        super().__init__(setup, beta=0.0, coverage=coverage)

"""The SYNC loss ("Selective Prior Synchronization via SYNC Loss"), and SelectiveNet under it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout

from demur.scores.sync import SMP_GAMMA
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_COVERAGE_WEIGHT = 32
_AUXILIARY_SHARE = 0.5
_STARTING_LOGIT = 4.0
_FROZEN_STEPS = 500


def sync_loss(
    logits: Tensor,
    auxiliary: Tensor,
    selection: Tensor,
    labels: Tensor,
    *,
    gamma: float,
    beta: float = 1.0,
    coverage: float | None = None,
    detach_target: bool = True,
) -> Tensors:
    """`selection` is the head's output after the sigmoid. With `beta=0` this is SelectiveNet.

    Without a `coverage`, the head must cover the share that the auxiliary classifier gets right.
    A fixed one below the accuracy lets it give up the hardest class.
    """
    wanted = (auxiliary.argmax(dim=1) == labels).float().mean() if coverage is None else coverage
    phi = selection.mean()
    risk = (selection * cross_entropy(logits, labels, reduction="none")).mean() / phi.clamp(1e-6)
    penalty = _COVERAGE_WEIGHT * (wanted - phi).clamp(min=0) ** 2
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
        coverage: float | None = None,
        detach_target: bool = True,
    ) -> None:
        super().__init__()
        self.gamma, self.beta = gamma, beta
        self.coverage, self.detach_target = coverage, detach_target
        self.is_wide = setup.alone
        hidden = 512 if setup.alone else 32
        self.hidden = nn.Sequential(
            nn.Linear(EMBEDDING_WIDTH, hidden), nn.ReLU(), nn.BatchNorm1d(hidden)
        )
        self.select = nn.Linear(hidden, 1)
        # After batch norm the mean logit is this bias, which learns slowly. From 0, the quickest
        # way to a high coverage is to send one class far down, where the sigmoid never lets it up.
        nn.init.constant_(self.select.bias, _STARTING_LOGIT)
        self.auxiliary = nn.Linear(EMBEDDING_WIDTH, setup.classes)

    def forward(self, features: Features) -> Tensors:
        return {"logits": features.logits, self.output: self._logit(features.embedding)}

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

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        """Synchronise with the finished classifier, which the head could only trail in training.

        The distance is cross-entropy: a squared error hardly tells 0.99 from 0.999.
        """
        if not self.beta:
            return
        embedding, _ = frozen.gather("train", lambda each: each.embedding)
        optimiser = torch.optim.Adam(self.requires_grad_(True).parameters())
        steps = min(_FROZEN_STEPS, len(embedding))
        with torch.enable_grad():
            for step, rows in enumerate(torch.randint(len(embedding), [steps, 128])):
                optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
                # A narrow head cannot learn the blends too, and gets worse on real images.
                batch = _blended(embedding[rows]) if self.is_wide else embedding[rows]
                smp = frozen.trunk.classifier(batch).softmax(dim=1).amax(dim=1) ** self.gamma
                binary_cross_entropy_with_logits(self._logit(batch), smp).backward()
                optimiser.step()
                optimiser.zero_grad()
        self.requires_grad_(False)

    def _logit(self, embedding: Tensor) -> Tensor:
        # The division starts the head near its bias.
        logit: Tensor = self.select(self.hidden(embedding) / 10).squeeze(-1)
        return logit


def _blended(embedding: Tensor) -> Tensor:
    """Doubtful cases, of which the training images have few once the classifier has learnt them."""
    shares = torch.rand(len(embedding), 1, device=embedding.device) / 2
    return dropout(torch.lerp(embedding, embedding.roll(1, dims=0), shares), 0.2)


class SelectiveNet(Sync):
    """Its coverage is fixed, as published. One that follows the training accuracy would ask it
    to accept nearly everything, and it has no other teacher."""

    output = "selectivenet_logit"

    def __init__(self, setup: Setup, *, coverage: float = 0.8) -> None:
        super().__init__(setup, beta=0.0, coverage=coverage)

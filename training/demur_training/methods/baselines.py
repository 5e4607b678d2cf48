"""Plain softmax, the energy score, Deep Gamblers and outlier exposure."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from demur.schema.errors import UsageError
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.model.trunk import EMBEDDING_WIDTH, Features

_GAMBLERS_WARM_UP = 1 / 3


class Softmax(Method):
    trains_logits = True

    def __init__(self, setup: Setup) -> None:
        super().__init__()

    def forward(self, features: Features) -> Tensors:
        return {"logits": features.logits}

    def loss(self, step: Step) -> Tensors:
        return {"loss": cross_entropy(step.features.logits, step.labels)}


class Energy(Softmax):
    """Only a score: it reads the logits that another method trains."""

    classifies = False
    trains_logits = False
    reads_logits = True


class OutlierExposure(Softmax):
    needs_outliers = True
    scored_as = "softmax"

    def loss(self, step: Step) -> Tensors:
        assert step.outliers is not None
        logits = step.outliers.logits
        exposure = (logits.logsumexp(dim=1) - logits.mean(dim=1)).mean()
        return {"loss": super().loss(step)["loss"] + exposure, "exposure": exposure}


def gamblers_loss(logits: Tensor, labels: Tensor, *, payoff: float) -> Tensor:
    """The last logit is the bet on abstaining."""
    bets = logits.log_softmax(dim=1)
    right = bets.gather(1, labels[:, None]).squeeze(1)
    return -torch.logaddexp(right, bets[:, -1] - math.log(payoff)).mean()


class Gamblers(Method):
    def __init__(self, setup: Setup, *, payoff: float = 2.2) -> None:
        super().__init__()
        if payoff <= 1:
            raise UsageError(f"gamblers.payoff must be above 1, got {payoff}.")
        self.payoff = min(payoff, (setup.classes + 1) / 2)
        self.bets = nn.Linear(EMBEDDING_WIDTH, setup.classes + 1)

    def forward(self, features: Features) -> Tensors:
        return {"gamblers_logits": self.bets(features.embedding)}

    def loss(self, step: Step) -> Tensors:
        logits = self.bets(step.features.embedding)
        # An untrained gambler would learn to abstain on everything.
        if step.progress < _GAMBLERS_WARM_UP:
            return {"loss": cross_entropy(logits[:, :-1], step.labels)}
        return {"loss": gamblers_loss(logits, step.labels, payoff=self.payoff)}

"""MARVEL: three nonlinear von Mises-Fisher experts with margins, and an outlier expert."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from demur.schema.arrays import Floats, Ints, Outputs
from demur.schema.errors import ModelError, UsageError
from demur.scores.numerics import best_temperature, softmax
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.methods.layers import unit_length
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import EMBEDDING_WIDTH, Features, Trunk

_MAX_CONCENTRATION = 1e5
_MIN_WIDTH = 32  # below this the expansion in `nvmf_logits` loses accuracy
_COSINE_SCALE = 16
# A logit cannot exceed the length of z, which is too short for the margins early in training.
_NVMF_SCALE = 4
_SHARED_MARGINS = (0.0, 0.25, 0.5, 0.75, 1.0)
_LEAST_GAIN = 0.01
# In nats. A likelihood-ratio test at about 2%.
_CHANCE_GAIN_IN_ALL = 2


def nvmf_logits(z: Tensor, directions: Tensor, kappa: Tensor) -> Tensor:
    """F(|kappa mu + z|) - F(kappa), where F(k) = log I_nu(k) - nu log k.

    `z` is (..., batch, width), `directions` (..., classes, width) and `kappa` (..., classes).
    This is Debye's expansion of the Bessel function, with the difference taken term by term,
    because float32 cannot subtract two values of F.
    """
    nu = int(z.shape[-1]) / 2 - 1
    kappa = kappa[..., None, :]

    def small_terms(r: Tensor) -> Tensor:
        inverse = r.reciprocal()
        return (1 / 8 - (5 * nu**2 / 24) * inverse * inverse) * inverse - r.log() / 2

    q = z @ (2 * kappa * directions.transpose(-1, -2)) + (z * z).sum(dim=-1, keepdim=True)
    r_squared = nu**2 + kappa * kappa
    r, moved = r_squared.sqrt(), (r_squared + q).clamp(min=nu**2).sqrt()
    delta = q / (r + moved)
    return delta - nu * torch.log1p(delta / (nu + r)) + small_terms(moved) - small_terms(r)


def log_priors(class_counts: Sequence[int]) -> Tensor:
    """The outlier class, which is last, has half of the mass."""
    counts = torch.tensor([*class_counts, sum(class_counts)], dtype=torch.float32)
    return (counts / counts.sum()).log()


def margin_losses(logits: Tensor, labels: Tensor, priors: Tensor, taus: Tensor) -> Tensor:
    """Each expert's loss on each image, (experts, batch), from logits (experts, batch, classes)."""
    adjusted = logits + taus[:, None, None] * priors
    return cross_entropy(adjusted.transpose(1, 2), labels.expand(len(taus), -1), reduction="none")


def best_margin(logits: Floats, labels: Ints, priors: Floats) -> float:
    """The multiple of the log `priors` whose removal from `logits` gives the least log loss.

    It is 0 unless the gain is worth having, and more than chance would give so few images.
    """
    losses = {m: best_temperature(softmax(logits - m * priors), labels)[0] for m in _SHARED_MARGINS}
    best = min(losses, key=losses.__getitem__)
    needed = max(_LEAST_GAIN, _CHANCE_GAIN_IN_ALL / len(labels))
    return best if losses[0] - losses[best] > needed else 0.0


class ClassDirections(nn.Module):
    """Each expert's running mean of each class's unit vectors."""

    def __init__(self, experts: int, classes: int, width: int) -> None:
        super().__init__()
        self.means = nn.Buffer(0.9 * unit_length(torch.randn(experts, classes, width)))
        self.counts = nn.Buffer(torch.zeros(classes))

    @torch.no_grad()
    def update(self, z: Tensor, labels: Tensor) -> None:
        members = one_hot(labels, len(self.counts)).T.to(z.dtype)
        added = members.sum(dim=1, keepdim=True)
        self.counts.add_(added.squeeze(1))
        total = self.counts.clamp(min=1)[:, None]
        self.means.add_((members @ unit_length(z) - added * self.means) / total)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The mean directions and their concentrations."""
        length = torch.linalg.vector_norm(self.means, dim=-1)
        kappa = self.means.shape[-1] * length / (1 - length * length).clamp(min=1e-6)
        return unit_length(self.means), kappa.clamp(max=_MAX_CONCENTRATION)


class Marvel(Method):
    needs_outliers = True

    def __init__(
        self,
        setup: Setup,
        *,
        experts: int = 3,
        head: Literal["nvmf", "cosine"] = "nvmf",
        share_margin: bool = True,
    ) -> None:
        super().__init__()
        if experts < 1:
            raise UsageError(f"marvel.experts must be at least 1, got {experts}.")
        self.head, self.share_margin = head, share_margin
        self.width = width = 128 if setup.alone else _MIN_WIDTH
        # Head, balanced and tail experts. A single expert is the balanced one.
        self.taus = nn.Buffer(torch.arange(float(experts)) if experts > 1 else torch.ones(1))
        self.priors = nn.Buffer(log_priors(setup.class_counts))
        self.project = nn.Linear(EMBEDDING_WIDTH, experts * width)
        self.directions = ClassDirections(experts, setup.classes + 1, width)
        self.outlier_expert = nn.Linear(EMBEDDING_WIDTH, 2)
        if head == "cosine":
            self.anchors = nn.Parameter(torch.randn(experts, setup.classes + 1, width))

    def forward(self, features: Features) -> Tensors:
        return {
            "marvel_logits": self._logits(self._project(features.embedding)).transpose(0, 1),
            "marvel_outlier_logits": self.outlier_expert(features.embedding),
        }

    def loss(self, step: Step) -> Tensors:
        assert step.outliers is not None
        known, foreign = len(step.labels), len(step.outliers.embedding)
        embedding = torch.cat([step.features.embedding, step.outliers.embedding])
        labels = torch.cat([step.labels, step.labels.new_full([foreign], len(self.priors) - 1)])
        is_outlier = torch.arange(known + foreign, device=labels.device) >= known
        # Outliers weigh half however few are drawn, as the priors assume.
        weights = torch.where(is_outlier, 0.5 / foreign, 0.5 / known)
        z = self._project(embedding)
        self.directions.update(z, labels)
        experts = margin_losses(self._logits(z), labels, self.priors, self.taus).mean(dim=0)
        binary = cross_entropy(self.outlier_expert(embedding), is_outlier.long(), reduction="none")
        return {"loss": (experts + binary) @ weights, "outlier_expert": binary @ weights}

    def adjust(self, trunk: Trunk, tune: Outputs, labels: Ints) -> None:
        """Give the shared classifier a margin too. It is all that helps the experts on rare
        classes, but their own margins are so wide that their probabilities are seldom served."""
        if self.share_margin and "logits" in tune:
            priors = self.priors[:-1] - self.priors[:-1].mean()
            logits = tune["logits"].astype(np.float64)
            margin = best_margin(logits, labels, priors.double().numpy(force=True))
            trunk.classifier.bias.data -= margin * priors

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        if not self.directions.counts.all():
            raise ModelError("MARVEL never saw one of the classes. Train for more epochs.")

    def _project(self, embedding: Tensor) -> Tensor:
        z: Tensor = self.project(embedding).reshape(-1, len(self.taus), self.width)
        return z.transpose(0, 1)

    def _logits(self, z: Tensor) -> Tensor:
        if self.head == "cosine":
            return _COSINE_SCALE * unit_length(z) @ unit_length(self.anchors).transpose(1, 2)
        return _NVMF_SCALE * nvmf_logits(z, *self.directions())

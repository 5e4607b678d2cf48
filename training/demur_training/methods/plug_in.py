"""CUPID: a plug-in at one layer of a frozen model ("CUPID: A Plug-in Framework for Joint
Aleatoric and Epistemic Uncertainty Estimation with a Single Model").

It learns to move the features far while keeping the output. How much the output moves all the
same is the epistemic score; a predicted variance is the aleatoric one.
"""

import copy
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from demur_training.methods.base import Tensors
from demur_training.methods.layers import perceptron

logger = logging.getLogger("demur.training")

_ALEATORIC_WEIGHT = 0.009
EPOCHS = 15


class Perturbation(NamedTuple):
    features: Tensor
    raw_log_var: Tensor
    deviation: Tensor

    @property
    def log_var(self) -> Tensor:
        return bounded_log_var(self.raw_log_var)


def cupid_loss(
    *,
    output: Tensor,
    perturbed: Tensor,
    residual: Tensor,
    log_var: Tensor,
    deviation: Tensor,
    deviation_weight: float = 0.01,
    weights: Tensor | float = 1.0,
) -> Tensors:
    """`residual` is the truth minus the prediction, and `weights` weigh its elements."""
    epistemic = (output - perturbed).abs().mean() - deviation_weight * deviation.mean()
    aleatoric = (weights * (torch.exp(-log_var) * residual**2 + log_var)).mean() / 2
    terms = {"epistemic": epistemic, "aleatoric": aleatoric, "deviation": deviation.mean()}
    return {"loss": epistemic + _ALEATORIC_WEIGHT * aleatoric} | terms


def class_residual(logits: Tensor, labels: Tensor) -> Tensor:
    """From the plain `logits`, and not the perturbed ones: it is their error that is served."""
    return nn.functional.one_hot(labels, logits.shape[1]) - logits.softmax(dim=1)


def bounded_log_var(raw: Tensor) -> Tensor:
    """Within (-10, 4): the loss would fall without limit where the error is 0."""
    return 7 * torch.tanh(raw / 7) - 3


class _Residual(nn.Sequential):
    def forward(self, inputs: Tensor) -> Tensor:
        total: Tensor = inputs + super().forward(inputs)  # type: ignore[no-untyped-call]
        return total


class PlugIn(nn.Module):
    """For feature maps (batch, channels, height, width) if `spatial`, else for vectors."""

    def __init__(
        self,
        channels: int,
        outputs: int,
        *,
        spatial: bool,
        width: int = 64,
        depth: int = 2,
        eps: float = 0.5,
    ) -> None:
        super().__init__()
        self.eps = eps

        def layer(inputs: int, outputs: int, kernel: int) -> nn.Conv2d | nn.Linear:
            if spatial:
                return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
            return nn.Linear(inputs, outputs)

        blocks = [
            _Residual(layer(width, width, 3), nn.LeakyReLU(0.1), layer(width, width, 3))
            for _ in range(depth)
        ]
        self.shared = nn.Sequential(layer(channels, width, 1), *blocks)
        self.reconstruct = layer(width, channels, 1)
        # Near zero but not at it, where both L1 terms have no gradient.
        nn.init.normal_(self.reconstruct.weight, std=1e-3)
        assert self.reconstruct.bias is not None
        nn.init.zeros_(self.reconstruct.bias)
        pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()] if spatial else []
        self.variance: nn.Module = nn.Sequential(*pool, perceptron((width, width, outputs)))
        self.rms = nn.Buffer(torch.tensor(1.0))

    def scale_to(self, features: Tensor) -> None:
        self.rms.copy_(features.square().mean().sqrt().clamp(min=1e-6))

    def forward(self, features: Tensor) -> Perturbation:
        shared = self.shared(features / self.rms)
        step = torch.tanh(self.reconstruct(shared))
        return Perturbation(
            features + (self.eps * self.rms) * step,
            self.variance(shared),
            self.eps * step.abs().mean(dim=tuple(range(1, step.ndim))),
        )


def fit_plug_in(
    plug_in: PlugIn,
    *,
    epoch: Callable[[], Iterable[Tensors]],
    validate: Callable[[], Tensors],
    epochs: int = EPOCHS,
    rate: float = 1e-3,
    judged_by: str = "aleatoric",
) -> None:
    """`epoch` yields each batch's `cupid_loss`. The epoch with the least `judged_by` is kept."""
    optimiser = torch.optim.Adam(plug_in.parameters(), lr=rate)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
    best, best_state = float("inf"), plug_in.state_dict()
    plug_in.requires_grad_(True)
    for _ in range(epochs):
        with torch.enable_grad():
            for terms in epoch():
                optimiser.zero_grad()
                terms["loss"].backward()
                nn.utils.clip_grad_norm_(plug_in.parameters(), 1.0)
                optimiser.step()
        decay.step()
        with torch.no_grad():
            checked = {name: value.item() for name, value in validate().items()}
        logger.debug("cupid: %s", checked)
        if checked[judged_by] < best:
            best, best_state = checked[judged_by], copy.deepcopy(plug_in.state_dict())
    plug_in.requires_grad_(False).load_state_dict(best_state)

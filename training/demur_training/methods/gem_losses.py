"""GEM's formulas. `alpha` is (batch, heads, classes) and `pi` is (batch, heads)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

PROBABILITY_FLOOR = 1e-8


def shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(dim=-1, keepdim=True)


def gated_mixture(alpha: Tensor, pi: Tensor, gate: Tensor) -> Tensor:
    return shares((pi[:, :, None] * shares(alpha)).sum(dim=1) * gate)


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=PROBABILITY_FLOOR).log()).sum(dim=-1)


def kl_from_uniform(alpha: Tensor) -> Tensor:
    """The divergence from Dirichlet(1), in float64 because it cancels badly in float32."""
    a = alpha.double().clamp(min=1e-3)
    strength = a.sum(dim=-1, keepdim=True)
    spread = ((a - 1) * (a.digamma() - strength.digamma()) - a.lgamma()).sum(dim=-1)
    return (strength.squeeze(-1).lgamma() - math.lgamma(a.shape[-1]) + spread).to(alpha.dtype)


@torch.no_grad()
def fisher_proxy(alpha: Tensor) -> Tensor:
    """The squared gradient of each head's log-likelihood of the heads' common guess."""
    guess = one_hot(alpha.log().mean(dim=1).argmax(dim=1), alpha.shape[2])
    return ((guess[:, None] - shares(alpha)) ** 2).sum(dim=2)


def modulate(pi: Tensor, fisher: Tensor, *, strength: float) -> Tensor:
    """Shift weight towards the heads with the smaller Fisher proxy."""
    relative = fisher / (fisher.sum(dim=1, keepdim=True) + 1e-8)
    return shares(pi * torch.exp(strength * (1 - relative)))


def density_scaler(log_density: Tensor, *, low: Tensor, scale: Tensor) -> Tensor:
    """From 1e-6 to 1."""
    return torch.sigmoid((log_density - low) / scale).clamp(min=1e-5) ** 1.2

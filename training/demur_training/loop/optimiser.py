"""The one optimiser that all methods share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from demur_training.model.backbones import SmallCnn
from demur_training.model.trunk import Trunk

_WARM_UP = 0.1
_MUON_RATE = 0.03
_ADAM_RATE = 4e-3
_PRETRAINED_RATE = 1e-3


class Muon(torch.optim.Optimizer):
    """Momentum with each update made orthogonal (Jordan and others, 2024).

    torch's own takes only matrices, not convolution kernels, and works in bfloat16, which is
    slow on most CPUs.
    """

    def __init__(self, weights: Iterable[Tensor], *, lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 0.1)
                update = _orthogonalise(weight.grad.lerp(momentum, 0.9).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"])


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1 by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


def rate_share(progress: float) -> float:
    """The triangular schedule, as a share of the peak rate."""
    return min(0.04 + progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP), 1)


class Optimiser:
    """Muon for the built-in trunk's weights and AdamW for the rest, on one triangular schedule."""

    def __init__(self, network: nn.Module) -> None:
        trunks = [module for module in network.modules() if isinstance(module, Trunk)]
        built_in = isinstance(trunks[0].backbone, SmallCnn)
        inner = [
            p for trunk in trunks for p in (*trunk.backbone.parameters(), *trunk.neck.parameters())
        ]
        matrices = [weight for weight in inner if built_in and weight.ndim > 1]
        taken = set(matrices)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        rest = [weight for weight in self._weights if weight not in taken]
        rate = _ADAM_RATE if built_in else _PRETRAINED_RATE
        self._parts: list[tuple[torch.optim.Optimizer, float]] = [
            (torch.optim.AdamW(rest, rate, weight_decay=0.05, fused=True), rate)
        ]
        if matrices:
            self._parts.append((Muon(matrices, lr=_MUON_RATE, weight_decay=0.1), _MUON_RATE))

    def step(self, loss: Tensor, *, progress: float) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        share = rate_share(progress)
        for optimiser, peak in self._parts:
            optimiser.param_groups[0]["lr"] = peak * share
            optimiser.step()
            optimiser.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimiser.state_dict() for optimiser, _ in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for (optimiser, _), state in zip(self._parts, states, strict=True):
            optimiser.load_state_dict(state)

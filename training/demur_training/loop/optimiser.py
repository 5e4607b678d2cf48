"""The one schedule that all training shares, and the classifier's rates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demur.schema.errors import UsageError
from demur_training.model.stages import PretrainedBackbone
from demur_training.model.trunk import Trunk
from demur_training.recipe import Recipe

_WARM_UP = 0.1
_MUON_RATE = 0.03
_ADAM_RATE = 4e-3
_HEAD_RATE = 2e-3
# The first block's rate, as a share of the last one's: edges and textures suit any job as they are.
_FIRST_BLOCK_SHARE = 0.05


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
    """Push every singular value towards 1 by Newton-Schulz steps.

    Each step multiplies by a polynomial of the Gram matrix. That is small where the matrix is
    wide, so the steps are multiplied together first, and the matrix itself only once.
    """
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    gram, identity = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    length = gram.trace().sqrt() + 1e-7
    gram, product = gram / length**2, identity / length
    for _ in range(4):
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315) + 3.4445 * identity
        gram, product = step @ gram @ step, step @ product
    return product @ matrix


class Optimiser:
    """Steps several optimisers on one triangular schedule, whose peaks are their own rates."""

    def __init__(self, *parts: torch.optim.Optimizer) -> None:
        self.parts = parts
        self._peaks = [[group["lr"] for group in each.param_groups] for each in parts]

    def step(self, *, progress: float) -> None:
        share = min(0.04 + progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP), 1)
        for optimiser, peaks in zip(self.parts, self._peaks, strict=True):
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * share
            optimiser.step()
            optimiser.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [each.state_dict() for each in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimiser, state in zip(self.parts, states, strict=True):
            optimiser.load_state_dict(state)


def classifier_optimiser(network: nn.Module, recipe: Recipe) -> Optimiser:
    """Muon for a trunk that is not fine-tuned, and AdamW for the rest."""
    rates: dict[Tensor, float] = {}
    matrices: list[Tensor] = []
    for trunk in (module for module in network.modules() if isinstance(module, Trunk)):
        if isinstance(trunk.backbone, PretrainedBackbone):
            rates |= _rates_by_depth(trunk.backbone, recipe)
        else:
            inner = (weight for layer in trunk.new_layers() for weight in layer.parameters())
            matrices += [weight for weight in inner if weight.ndim > 1]
    rate = usual = _HEAD_RATE if recipe.pretrained else _ADAM_RATE
    if recipe.learning_rate and not recipe.fine_tunes:
        rate = recipe.learning_rate
    groups: dict[float, list[Tensor]] = {}
    for weight in network.parameters():
        if weight.requires_grad and weight not in set(matrices):
            groups.setdefault(rates.get(weight, rate), []).append(weight)
    adam = [{"params": weights, "lr": peak} for peak, weights in groups.items()]
    muon = [Muon(matrices, lr=_MUON_RATE * (rate / usual), weight_decay=0.1)] if matrices else []
    return Optimiser(torch.optim.AdamW(adam, weight_decay=0.05, fused=True), *muon)


def _rates_by_depth(backbone: PretrainedBackbone, recipe: Recipe) -> dict[Tensor, float]:
    """The peak rate of each weight that is fine-tuned. The others are frozen here."""
    blocks = backbone.blocks()
    count = recipe.last_blocks or len(blocks)
    if count > len(blocks):
        raise UsageError(f"--last-blocks is {count}, but only {len(blocks)} blocks run.")
    last = recipe.learning_rate or backbone.learning_rate
    by_block = zip(blocks, np.geomspace(_FIRST_BLOCK_SHARE * last, last, len(blocks)), strict=True)
    rates: dict[Tensor, float] = {
        weight: float(rate) for block, rate in list(by_block)[-count:] for weight in block
    }
    for weight in backbone.parameters():
        weight.requires_grad_(weight in rates)
    return rates

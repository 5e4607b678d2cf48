"""GEM: gated evidential mixtures ("GEM-FI: Gated Evidential Mixtures with Fisher Modulation").

CORE is one Dirichlet head with an energy-driven gate. MIX routes among several heads. FI adds
Fisher routing, and energy and entropy losses against virtual outliers.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss, one_hot, softplus
from torch.nn.utils.parametrizations import spectral_norm

from demur.heads.mahalanobis import fit_distance
from demur_training.methods import gem_losses as formulas
from demur_training.methods.base import Method, Setup, Step, Tensors
from demur_training.methods.layers import perceptron, side_by_side, unit_length
from demur_training.methods.virtual_outliers import VirtualOutliers
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import EMBEDDING_WIDTH, Features, ones_like

_PAPER_WIDTHS = {
    "head": (512, 256),
    "router": (256, 128),
    "gate": (512, 512, 256),
    "energy": (1024, 512, 256, 512),
}
_NARROW_WIDTHS = {"head": (32,), "router": (16,), "gate": (16,), "energy": (32,)}
_KL_WEIGHT = 1e-4
_KNOWN_ENTROPY_WEIGHT = 0.002
_OUTLIER_ENTROPY_WEIGHT = 0.001
_OUTLIER_SHARE = 0.3
_RAMP = (0.3, 0.6)


class _Parts(NamedTuple):
    energy: Tensor
    alpha: Tensor
    pi: Tensor
    gate: Tensor


class Gem(Method):
    def __init__(
        self,
        setup: Setup,
        *,
        variant: Literal["core", "mix", "fi"] = "fi",
        heads: int = 3,
        spectral: bool = True,
        gate: bool = True,
        density: bool = True,
        fisher_weight: float = 0.1,
        modulation: float = 0.1,
        energy_weight: float = 0.01,
        entropy_loss: bool = True,
        virtual_outliers: bool = True,
    ) -> None:
        super().__init__()
        self.variant, self.density, self.entropy_loss = variant, density, entropy_loss
        self.fisher_weight, self.modulation = fisher_weight, modulation
        self.energy_weight = energy_weight
        widths = _PAPER_WIDTHS if setup.alone else _NARROW_WIDTHS
        heads = 1 if variant == "core" else max(heads, 1)
        width, classes = EMBEDDING_WIDTH, setup.classes
        self.classes, self.is_narrow = classes, not setup.alone

        def network(part: str, inputs: int, outputs: int) -> nn.Sequential:
            energy = part == "energy"
            # Layer norm, because batch norm would re-centre a batch made only of outliers.
            return perceptron(
                (inputs, *widths[part], outputs),
                dropout=0.1 if energy else 0.03,
                spectral=spectral,
                layer_norm=energy,
            )

        self.energy = network("energy", width, 1)
        self.heads = nn.ModuleList(network("head", width, classes) for _ in range(heads))
        self.joined_heads: nn.Sequential | None = None
        self.router = network("router", width + 1, heads) if heads > 1 else None
        self.gate = network("gate", width + 1, classes) if gate else None
        # Normalised heads on unit features could otherwise move a logit by only 2.
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))
        synthesise = variant == "fi" and virtual_outliers
        self.virtual = VirtualOutliers(width, classes) if synthesise else None
        self.gaussians = nn.ParameterList()
        self.density_low = nn.Buffer(torch.tensor(0.0))
        self.density_scale = nn.Buffer(torch.tensor(1.0))
        if spectral and setup.alone:
            # Rescaling a pretrained backbone's weights would undo what it has learnt.
            for layer in setup.trunk.new_layers():
                spectral_norm(layer)

    def forward(self, features: Features) -> Tensors:
        energy, alpha, pi, gate = self._parts(unit_length(features.embedding))
        rho = ones_like(energy)
        if self.density and self.gaussians:
            log_density = self._log_density(_density_features(features))
            rho = formulas.density_scaler(
                log_density, low=self.density_low, scale=self.density_scale
            )
        return {
            "gem_probabilities": formulas.gated_mixture(alpha, pi, gate),
            "gem_alpha": alpha,
            "gem_pi": pi,
            "gem_rho": rho,
            "gem_energy": energy,
        }

    def loss(self, step: Step) -> Tensors:
        z, labels = unit_length(step.features.embedding), step.labels
        count = len(z)
        ramp = min(max((step.progress - _RAMP[0]) / (_RAMP[1] - _RAMP[0]), 0), 1)
        if self.virtual is not None:
            self.virtual.remember(z, labels)
            if ramp:
                z = torch.cat([z, self.virtual.draw(math.ceil(_OUTLIER_SHARE * count))])
        energy, alpha, pi, gate = self._parts(z)
        fisher = formulas.fisher_proxy(alpha)
        if self.variant == "fi":
            pi = formulas.modulate(pi, fisher, strength=self.modulation)
        probabilities = formulas.gated_mixture(alpha, pi, gate)

        known = probabilities[:count]
        if self.variant == "core":
            fit = ((one_hot(labels, known.shape[1]) - known) ** 2).sum(dim=1).mean()
        else:
            fit = nll_loss(known.clamp(min=formulas.PROBABILITY_FLOOR).log(), labels)
        kl = (pi[:count] * formulas.kl_from_uniform(alpha[:count])).sum(dim=1).mean()
        loss = fit + _KL_WEIGHT * kl
        if self.variant == "fi":
            loss = loss + self.fisher_weight * (pi * fisher)[:count].sum(dim=1).mean()
            loss = loss + self._support_loss(energy, formulas.entropy(probabilities), count, ramp)
        return {"loss": loss, "fit": fit, "kl": kl}

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        train, labels = frozen.gather("train", _density_features)
        fitted = fit_distance(train.cpu().numpy(), labels.cpu().numpy(), shrinkage=0, floor=1e-4)
        self.gaussians.extend(torch.tensor(each).to(train) for each in fitted[:3])
        self.requires_grad_(False)
        # A raw log density runs to the hundreds, which would make rho a step.
        held_out, _ = frozen.gather("plugin", _density_features)
        log_density = self._log_density(held_out)
        low = log_density.quantile(0.01)
        self.density_low.copy_(low)
        self.density_scale.copy_(((log_density.median() - low) / 4).clamp(min=1e-6))
        if self.is_narrow:  # Joined, wide heads would mostly multiply zeros.
            self.joined_heads = side_by_side(list(self.heads))
            for parameter in self.joined_heads[-1].parameters():
                parameter.mul_(self.log_scale.exp())

    def _parts(self, z: Tensor) -> _Parts:
        energy = self.energy(z)
        context = torch.cat([z, energy.sigmoid()], dim=1)
        if self.joined_heads is None:
            logits = torch.cat([head(z) for head in self.heads], dim=1) * self.log_scale.exp()
        else:
            logits = self.joined_heads(z)
        alpha = (logits.clamp(-10, 10).exp() + 1e-8).reshape(-1, len(self.heads), self.classes)
        ones = ones_like(energy)
        pi = ones if self.router is None else self.router(context).softmax(dim=1)
        gate = ones if self.gate is None else 0.1 + 0.8 * self.gate(context).sigmoid()
        return _Parts(energy.squeeze(1), alpha, pi, gate)

    def _support_loss(self, energy: Tensor, entropy: Tensor, count: int, ramp: float) -> Tensor:
        """Low energy and entropy on the first `count` rows, and high on the outliers after them."""
        energy = energy.clamp(-50, 50)
        energy_term = softplus(energy[:count]).mean()
        entropy_term = _KNOWN_ENTROPY_WEIGHT * entropy[:count].mean()
        if len(energy) > count:
            margin = 0.5 + 2.5 * ramp
            energy_term = energy_term + 0.4 * ramp * softplus(margin - energy[count:]).mean()
            entropy_term = entropy_term - _OUTLIER_ENTROPY_WEIGHT * ramp * entropy[count:].mean()
        return self.energy_weight * energy_term + self.entropy_loss * entropy_term

    def _log_density(self, z: Tensor) -> Tensor:
        origin, whitening, centres = self.gaussians
        offsets = ((z - origin) @ whitening)[:, None] - centres
        log_density: Tensor = (-0.5 * (offsets * offsets).sum(dim=2)).logsumexp(dim=1)
        return log_density


def _density_features(features: Features) -> Tensor:
    """After a pretrained backbone, the neck has dropped what marks an image as foreign."""
    return unit_length(features.embedding if features.trunk.built_in else features.means[-1])

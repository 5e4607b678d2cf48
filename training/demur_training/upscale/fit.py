"""Training the base network, and then the plug-in on patches that the base never saw."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from demur.schema.arrays import Ints
from demur.schema.errors import ModelError
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.optimiser import Muon, Optimiser
from demur_training.methods.base import Tensors
from demur_training.methods.plug_in import EPOCHS, fit_plug_in
from demur_training.upscale.network import Enlarger, UpscaleNetwork
from demur_training.upscale.patches import Patches

_BATCH = 8
_MUON_RATE = 0.03
_ADAM_RATE = 0.01
# The plug-in stops learning much after this many patches.
_PLUG_IN_PATCHES = 5000
_CHECKED_PATCHES = 96
# CUPID's weight on the deviation, over the base's root mean square error. The classifier's 0.01
# pins the perturbation at its bound, and a tenth of this lets it collapse to nothing.
_DEVIATION_WEIGHT = 0.1
_TINY = 1e-6


@dataclass(kw_only=True)
class BaseTrainer:
    patches: Patches
    rows: Ints
    epochs: int
    seed: int
    device: torch.device
    checkpoint: Checkpoint
    epochs_done: int = 0

    def __post_init__(self) -> None:
        self.steps_per_epoch = math.ceil(len(self.rows) / _BATCH)
        torch.manual_seed(self.seed)
        self.base = Enlarger(self.patches.scale).to(self.device)
        self.base.to(memory_format=torch.channels_last)
        kernels = [weight for weight in self.base.blocks.parameters() if weight.ndim > 1]
        rest = [weight for weight in self.base.parameters() if weight not in set(kernels)]
        self._optimiser = Optimiser(
            Muon(kernels, lr=_MUON_RATE, weight_decay=0.02),
            torch.optim.Adam(rest, _ADAM_RATE, betas=(0.9, 0.99)),
        )
        if state := self.checkpoint.load():
            self.base.load_state_dict(state["network"])
            self._optimiser.load_state_dict(state["optimisers"])
            self.epochs_done = state["epochs_done"]

    def run(
        self, *, on_step: Callable[[int], None], on_epoch: Callable[[int, float], None]
    ) -> None:
        """Train the remaining epochs. `on_epoch` gets each one's number and PSNR."""
        while self.epochs_done < self.epochs:
            psnr = self._epoch(on_step)
            self.epochs_done += 1
            self.checkpoint.save(
                {
                    "network": self.base.state_dict(),
                    "optimisers": self._optimiser.state_dict(),
                    "epochs_done": self.epochs_done,
                }
            )
            on_epoch(self.epochs_done, psnr)

    def _epoch(self, on_step: Callable[[int], None]) -> float:
        # Seeded afresh each epoch, so that a resumed run is the run that was never stopped.
        torch.manual_seed(int(np.random.default_rng([self.seed, self.epochs_done]).integers(2**62)))
        total = torch.zeros((), device=self.device)
        for step, rows in enumerate(_shuffled_batches(self.rows)):
            small, large = self.patches.pairs(rows, self.device)
            # The logarithm makes it the PSNR, whose gradient has one size on any data.
            loss = 10 * torch.log10((self.base(small) - large).square().mean() + _TINY)
            loss.backward()
            done = self.epochs_done + step / self.steps_per_epoch
            self._optimiser.step(progress=done / self.epochs)
            total += loss.detach()
            on_step(1)
        if not total.isfinite():
            raise ModelError("Training diverged: the loss is not finite. Try another --seed.")
        return -float(total) / self.steps_per_epoch


def add_plug_in(
    base: Enlarger,
    patches: Patches,
    *,
    fit: Ints,
    check: Ints,
    seed: int,
    device: torch.device,
) -> UpscaleNetwork:
    """`fit` and `check` are patches of images that `base` never saw. `base` stays as it is."""
    torch.manual_seed(seed)
    network = UpscaleNetwork(base.requires_grad_(False))
    network.to(device).to(memory_format=torch.channels_last)

    def through_base(rows: Ints) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        small, large = patches.pairs(rows, device)
        features, skip = base.front(small), base.bicubic(small)
        return features, skip, base.tail(features, skip), large

    features, _, output, truth = through_base(_spread(fit))
    variance = float((output - truth).square().mean()) + _TINY
    network.plug_in.scale_to(features)
    network.start_variance_at(variance)
    checked = through_base(_spread(check))

    def loss(batch: tuple[Tensor, Tensor, Tensor, Tensor]) -> Tensors:
        return network.loss(*batch, deviation_weight=_DEVIATION_WEIGHT * math.sqrt(variance))

    fit_plug_in(
        network.plug_in,
        epoch=lambda: (loss(through_base(rows)) for rows in _shuffled_batches(fit)),
        validate=lambda: loss(checked),
        epochs=min(math.ceil(_PLUG_IN_PATCHES / len(fit)), EPOCHS),
    )
    return network


def _shuffled_batches(rows: Ints) -> Iterator[Ints]:
    return (rows[batch.numpy()] for batch in torch.randperm(len(rows)).split(_BATCH))


def _spread(rows: Ints) -> Ints:
    return rows[:: math.ceil(len(rows) / _CHECKED_PATCHES)]

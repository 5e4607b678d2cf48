"""Training the base network, and then the plug-in on patches that the base never saw."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from demur.schema.arrays import Ints
from demur.schema.errors import ModelError
from demur_training.job import TrainingJob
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


def train_base(job: TrainingJob, patches: Patches, rows: Ints, checkpoint: Checkpoint) -> Enlarger:
    """Train on the patches in `rows`, for the epochs that `checkpoint` does not hold yet."""
    device, steps, done = job.worker.device, math.ceil(len(rows) / _BATCH), 0
    torch.manual_seed(job.seed)
    base = Enlarger(patches.scale).to(device).to(memory_format=torch.channels_last)
    kernels = [weight for weight in base.blocks.parameters() if weight.ndim > 1]
    rest = [weight for weight in base.parameters() if weight not in set(kernels)]
    optimiser = Optimiser(
        Muon(kernels, lr=_MUON_RATE, weight_decay=0.02),
        torch.optim.Adam(rest, _ADAM_RATE, betas=(0.9, 0.99)),
    )
    if state := checkpoint.load():
        base.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimisers"])
        done = state["epochs_done"]
    with job.training(steps, epochs_done=done) as advance:
        for epoch in range(done, job.epochs):
            # Seeded afresh each epoch, so that a resumed run is the run that was never stopped.
            torch.manual_seed(int(np.random.default_rng([job.seed, epoch]).integers(2**62)))
            total = torch.zeros((), device=device)
            for step, batch in enumerate(_shuffled_batches(rows)):
                small, large = patches.pairs(batch, device)
                # The logarithm makes it the PSNR, whose gradient has one size on any data.
                loss = 10 * torch.log10((base(small) - large).square().mean() + _TINY)
                loss.backward()
                optimiser.step(progress=(epoch + step / steps) / job.epochs)
                total += loss.detach()
                advance(1)
            if not total.isfinite():
                raise ModelError("Training diverged: the loss is not finite. Try another --seed.")
            state = {"network": base.state_dict(), "optimisers": optimiser.state_dict()}
            checkpoint.save(state | {"epochs_done": epoch + 1})
            job.progress.note(f"Epoch {epoch + 1}/{job.epochs}: {-float(total) / steps:.2f} dB")
    return base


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

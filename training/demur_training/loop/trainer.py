"""The training loop."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from demur.datasets.splits import Splits
from demur.schema.arrays import Outputs
from demur.schema.errors import ModelError
from demur.scores import score_methods
from demur.scores.numerics import best_temperature
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.inputs import Inputs
from demur_training.loop.optimiser import classifier_optimiser
from demur_training.loop.processes import Worker, without_denormals
from demur_training.methods.network import Network, Objective
from demur_training.recipe import Recipe

_BATCH = 128
# A pretrained backbone needs more steps than large ones, and far more memory an image.
_FINE_TUNING_BATCH = 32
# Outliers that do not train the trunk only teach two small heads, so a few are enough.
_DETACHED_OUTLIER_SHARE = 1 / 8
# While the rate is high, a checkpoint that does well on tune is luck.
_CHOOSE_FROM = 0.9


@dataclass
class Trainer:
    network: Network
    recipe: Recipe
    splits: Splits
    train: Inputs
    tune: Inputs
    outliers: Inputs | None
    worker: Worker
    checkpoint: Checkpoint | None = None
    epochs_done: int = 0
    _best: dict[str, Any] = field(default_factory=lambda: {"loss": math.inf})

    def __post_init__(self) -> None:
        most = _FINE_TUNING_BATCH if self.recipe.fine_tunes else _BATCH
        self._batch = min(most, max(len(self.train) // (8 * self.worker.processes), 2))
        self.steps_per_epoch = len(self.train) // (self._batch * self.worker.processes)
        self.network.to(self.worker.device).to(memory_format=torch.channels_last)
        self._optimiser = classifier_optimiser(self.network, self.recipe)
        self._labels = torch.tensor(self.splits.train.labels, device=self.worker.device).long()
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                # In a very short run the statistics would never catch up with the weights.
                layer.momentum = min(
                    max(20 / (self.steps_per_epoch * self.recipe.epochs), 0.1), 0.6
                )
        if self.checkpoint and (state := self.checkpoint.load()):
            try:
                self._restore(state["network"])
            except (KeyError, RuntimeError) as error:
                raise ModelError(
                    f"{self.checkpoint.path} holds another network than this demur builds. Finish "
                    "the run with the version that began it, or delete the file to start again."
                ) from error
            self._optimiser.load_state_dict(state["optimiser"])
            self.epochs_done, self._best = state["epochs_done"], state["best"]

    def run(
        self,
        *,
        on_step: Callable[[int], None] = lambda steps: None,
        on_epoch: Callable[[int, dict[str, float]], None] = lambda epoch, means: None,
    ) -> None:
        """Train the remaining epochs, and leave the network at the best one on tune."""
        objective: nn.Module = Objective(self.network)
        if self.worker.processes > 1:
            objective = DistributedDataParallel(objective, find_unused_parameters=True)
        while self.epochs_done < self.recipe.epochs:
            means = self._epoch(objective.train(), on_step)
            self.epochs_done += 1
            if self.worker.leads:
                if self.epochs_done >= _CHOOSE_FROM * self.recipe.epochs:
                    means["tune_loss"] = self._keep_if_best()
                self._save()
                on_epoch(self.epochs_done, means)
        if self.worker.leads:
            self._restore(self._best["network"])
            outputs = self._tune_outputs()
            for method in self.network.methods.values():
                method.adjust(self.network.trunk, outputs, self.splits.tune.labels)

    def _restore(self, weights: dict[str, Tensor]) -> None:
        """Only what the epochs train. The other heads may have changed since a checkpoint."""
        network = self.network
        later = tuple(f"heads.{n}." for n in network.methods if n not in network.classifiers)
        trained = [name for name in network.state_dict() if not name.startswith(later)]
        network.load_state_dict({name: weights[name] for name in trained}, strict=False)

    @without_denormals()
    def _epoch(self, objective: nn.Module, on_step: Callable[[int], None]) -> dict[str, float]:
        # Seeded afresh each epoch, so that a resumed run is the run that was never stopped.
        worker, steps = self.worker, self.steps_per_epoch
        shared = np.random.default_rng([self.recipe.seed, self.epochs_done])
        order = torch.from_numpy(shared.permutation(len(self.train)))
        torch.manual_seed(int(shared.integers(2**62)) + worker.rank)
        batches = order[: steps * worker.processes * self._batch].view(worker.processes, steps, -1)
        outlier_count = math.ceil(self._batch * (self.network.alone or _DETACHED_OUTLIER_SHARE))
        totals: dict[str, Tensor | float] = defaultdict(float)
        for step, positions in enumerate(batches[worker.rank]):
            progress = (self.epochs_done + step / steps) / self.recipe.epochs
            labels = self._labels[positions.to(worker.device, non_blocking=True)]
            outliers = None
            if self.outliers is not None:
                drawn = torch.randint(len(self.outliers), [outlier_count])
                outliers = self.outliers.take(drawn, varied=True)
            terms = objective(self.train.take(positions, varied=True), labels, outliers, progress)
            terms["loss"].backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            self._optimiser.step(progress=progress)
            for name, value in terms.items():
                totals[name] += value.detach()
            on_step(1)
        means = {name: float(total) / steps for name, total in totals.items()}
        if not math.isfinite(means["loss"]):
            raise ModelError(
                "Training diverged: the loss is not finite. Check --learning-rate and any --set."
            )
        return means

    @torch.no_grad()
    def _tune_outputs(self) -> Outputs:
        network = self.network.eval()
        batches = torch.arange(len(self.tune)).split(self._batch)
        parts = [network(self.tune.take(each, varied=False)) for each in batches]
        return {name: torch.cat([p[name] for p in parts]).cpu().numpy() for name in parts[0]}

    def _keep_if_best(self) -> float:
        network, outputs = self.network, self._tune_outputs()
        loss = min(
            best_temperature(method.probabilities, self.splits.tune.labels)[0]
            for method in score_methods(outputs, network.score_names()).values()
            if method.probabilities is not None
        )
        if not math.isfinite(loss):
            raise ModelError("Training diverged: the tune images' scores are not finite.")
        if loss < self._best["loss"]:
            self._best = {"loss": loss, "network": copy.deepcopy(network.state_dict())}
        return loss

    def _save(self) -> None:
        if self.checkpoint:
            self.checkpoint.save(
                {
                    "network": self.network.state_dict(),
                    "optimiser": self._optimiser.state_dict(),
                    "epochs_done": self.epochs_done,
                    "best": self._best,
                }
            )

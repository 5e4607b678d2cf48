"""The steps of training, from splits to a network with every head fitted."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.schema.arrays import Pixels
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.processes import Worker
from demur_training.loop.trainer import Trainer
from demur_training.methods.network import Network
from demur_training.model.device_images import DeviceImages
from demur_training.model.frozen import FrozenTrunk, freeze
from demur_training.model.int8_twin import int8_twin
from demur_training.recipe import Recipe

_SYNTHETIC_OUTLIERS = 4000
_SYNTHETIC_BYTES = 256 << 20
_OUTLIER_TUNE_SHARE = 0.2


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    splits: Splits
    worker: Worker
    outliers: LabelledImages | None = None
    """Real outliers in random order: the first fifth tune, and the rest train."""

    def trainer(self, checkpoint: Checkpoint | None = None) -> Trainer:
        torch.manual_seed(self.recipe.seed)
        network = Network(self.recipe, self.splits.train)
        return Trainer(
            network,
            self.recipe,
            train=DeviceImages(self.splits.train, self.worker.device),
            tune=DeviceImages(self.splits.tune, self.worker.device),
            outliers=self._training_outliers() if network.needs_outliers else None,
            worker=self.worker,
            checkpoint=checkpoint,
        )

    @torch.no_grad()
    def fit_frozen(self, trainer: Trainer) -> Network:
        """Run each method's step after the weights are frozen. Returns the network, on the CPU."""
        network = trainer.network
        freeze(network)
        # These statistics must describe the features that the exported graph will compute.
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(self.recipe.seed)
        network.int8_twin = int8_twin(network.trunk, self.splits.train)
        frozen = FrozenTrunk(
            network.trunk,
            int8_twin=network.int8_twin,
            train=trainer.train,
            plugin=DeviceImages(self.splits.plugin, self.worker.device),
            tune=trainer.tune,
            real_outliers=self._real_outliers()[1],
            rng=np.random.default_rng([self.recipe.seed, 1]),
        )
        # The posterior of `dropout` needs the distance of `mahalanobis`.
        for method in sorted(network.methods.values(), key=lambda each: each.classifies):
            method.fit_frozen(frozen)
        return network.cpu()

    def tuning_outliers(self) -> dict[str, Pixels]:
        given = self._real_outliers()[0]
        stand_ins = synthetic_outliers(self.splits.tune, seed=self.recipe.seed)
        # A head that trained on the rest of the given set would win on it alone.
        return stand_ins if given is None else stand_ins | {"foreign": given}

    def _real_outliers(self) -> tuple[Pixels | None, Pixels | None]:
        if self.outliers is None:
            return None, None
        cut = max(round(_OUTLIER_TUNE_SHARE * len(self.outliers)), 1)
        return self.outliers.store[:cut], self.outliers.store[cut:]

    def _training_outliers(self) -> Tensor:
        if (real := self._real_outliers()[1]) is not None:
            return torch.from_numpy(real)
        train, rng = self.splits.train, np.random.default_rng([self.recipe.seed, 2])
        count = min(_SYNTHETIC_OUTLIERS, _SYNTHETIC_BYTES // train.store[0].nbytes)
        sources = train.pixels(rng.permutation(len(train))[:count])
        made = torch.from_numpy(np.stack([make_foreign(image, rng) for image in sources]))
        return made.to(self.worker.device)

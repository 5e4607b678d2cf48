"""The steps of training, from splits to a network with every head fitted."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.datasets.synthetic.foreign import make_foreign
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.progress import SILENT, Progress
from demur.schema.arrays import Pixels
from demur_training.export.backbone import export_backbone
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.inputs import DeviceImages, Inputs, StoredViews, read_views
from demur_training.loop.processes import Worker
from demur_training.loop.trainer import Trainer
from demur_training.methods.network import Network
from demur_training.model.backbones import AbsentBackbone, Backbone, SmallCnn
from demur_training.model.frozen import FrozenTrunk, freeze
from demur_training.model.int8_twin import int8_twin
from demur_training.model.summaries import ExportedBackbone, read_all, torch_reader
from demur_training.recipe import Recipe
from demur_training.splits import always_in_train

_INT8_SAMPLES = 64
_SYNTHETIC_OUTLIERS = 4000
_FROZEN_OUTLIERS = 400
_SYNTHETIC_BYTES = 256 << 20
_OUTLIER_TUNE_SHARE = 0.2


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    splits: Splits
    worker: Worker
    outliers: LabelledImages | None = None
    """Real outliers in random order: the first fifth tune, and the rest train."""
    pretrained: Backbone | None = None
    """The backbone that the recipe names, unless it is the built-in one."""
    cache: Path | None = None
    """The folder for a frozen backbone's features."""
    progress: Progress = SILENT

    def trainer(self, checkpoint: Checkpoint | None = None) -> Trainer:
        recipe, splits = self.recipe, self.splits
        torch.manual_seed(recipe.seed)
        backbone = self.pretrained or SmallCnn(splits.train)
        if recipe.freeze:
            backbone = AbsentBackbone(backbone.widths)
        network = Network(recipe, splits.train, backbone)
        read = self._stored_views if recipe.freeze else self._device_images
        train, tune, outliers = read(self._training_outliers() if network.needs_outliers else None)
        return Trainer(network, recipe, splits, train, tune, outliers, self.worker, checkpoint)

    @torch.no_grad()
    def fit_frozen(self, trainer: Trainer) -> Network:
        """Run each method's step after the weights are frozen. Returns the network, on the CPU."""
        network = trainer.network
        trunk = network.trunk
        freeze(network)
        # These statistics must describe the features that the exported graph will compute.
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(self.recipe.seed)
        # A fine-tuned ensemble has several backbones, so no one summary can feed its heads.
        if self.recipe.freeze or (self.recipe.pretrained and "ensemble" not in network.methods):
            network.exported, trunk.backbone = self._exported, AbsentBackbone(trunk.backbone.widths)
            readers = self._exported.readers_on(self.worker.device)
        else:
            network.int8_twin = int8_twin(trunk, self.splits.train)
            readers = [torch_reader(each.backbone) for each in (trunk, network.int8_twin) if each]
        rng = np.random.default_rng([self.recipe.seed, 1])
        frozen = FrozenTrunk(
            trunk, readers, self.splits, self._real_outliers()[1], rng, self.progress
        )
        # The posterior of `dropout` needs the distance of `mahalanobis`.
        for name in sorted(network.methods, key=lambda each: network.methods[each].classifies):
            self.progress.note(f"Fitting {name} to the frozen network")
            network.methods[name].fit_frozen(frozen)
        return network.cpu()

    def tuning_outliers(self) -> dict[str, Pixels]:
        given, count = self._real_outliers()[0], 96 if self.recipe.pretrained else 256
        stand_ins = synthetic_outliers(self.splits.tune, seed=self.recipe.seed, count=count)
        # A head that trained on the rest of the given set would win on it alone.
        return stand_ins if given is None else stand_ins | {"foreign": given}

    @cached_property
    def _exported(self) -> ExportedBackbone:
        """Read only once the backbone's weights have stopped changing."""
        assert self.pretrained
        cache = self.cache if self.recipe.freeze else None
        # The same under any --split, so that the int8 graph is too, and its cache is found.
        samples = always_in_train(self.splits, _INT8_SAMPLES, seed=self.recipe.seed)
        return export_backbone(self.pretrained, samples, cache=cache, progress=self.progress)

    def _device_images(self, outliers: Pixels | None) -> tuple[Inputs, Inputs, Inputs | None]:
        def hold(store: Pixels, rows: np.ndarray) -> Inputs:
            return DeviceImages(store, rows, self.worker.device, self.recipe.augment)

        train, tune = (
            hold(each.store, each.rows) for each in (self.splits.train, self.splits.tune)
        )
        return train, tune, None if outliers is None else hold(outliers, np.arange(len(outliers)))

    def _stored_views(self, outliers: Pixels | None) -> tuple[Inputs, Inputs, Inputs | None]:
        device, progress, splits = self.worker.device, self.progress, self.splits
        readers = self._exported.readers_on(device)

        def plain(name: str, pixels: Pixels) -> Inputs:
            batches, title = np.array_split(pixels, 1 + len(pixels) // 64), f"Reading {name}"
            found = read_all(readers[0], batches, title=title, total=len(pixels), progress=progress)
            return StoredViews(found[None], device)

        fastest = readers[0 if device.type == "cuda" else -1]
        views = read_views(readers[0], fastest, splits.train, self.recipe.augment, progress)
        tune = plain("the tune images", splits.tune.pixels(slice(None)))
        foreign = None if outliers is None else plain("outliers", outliers[:_SYNTHETIC_OUTLIERS])
        return StoredViews(views, device), tune, foreign

    def _real_outliers(self) -> tuple[Pixels | None, Pixels | None]:
        if self.outliers is None:
            return None, None
        cut = max(round(_OUTLIER_TUNE_SHARE * len(self.outliers)), 1)
        return self.outliers.store[:cut], self.outliers.store[cut:]

    def _training_outliers(self) -> Pixels:
        if (real := self._real_outliers()[1]) is not None:
            return real
        train, rng = self.splits.train, np.random.default_rng([self.recipe.seed, 2])
        count = _FROZEN_OUTLIERS if self.recipe.freeze else _SYNTHETIC_OUTLIERS
        count = min(count, _SYNTHETIC_BYTES // train.store[0].nbytes)
        sources = train.pixels(rng.permutation(len(train))[:count])
        return np.stack([make_foreign(image, rng) for image in sources])

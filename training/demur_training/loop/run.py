"""The steps of training, from splits to a network with its learned heads fitted."""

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
from demur_training.export.backbone import ExportedBackbone, export_backbone
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.inputs import DeviceImages, Inputs, StoredViews, read_views
from demur_training.loop.processes import Worker
from demur_training.loop.trainer import Trainer
from demur_training.methods.network import Network
from demur_training.model.backbones import Backbone, SmallCnn
from demur_training.model.frozen import FrozenTrunk, freeze
from demur_training.model.summaries import collect, torch_reader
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
        network = Network(recipe, splits.train, self.pretrained or SmallCnn(splits.train))
        read = self._stored_views if recipe.freeze else self._device_images
        train, tune, outliers = read(self._training_outliers() if network.needs_outliers else None)
        return Trainer(network, recipe, splits, train, tune, outliers, self.worker, checkpoint)

    @torch.no_grad()
    def fit_frozen(self, trainer: Trainer) -> Network:
        """Run each method's step after the weights are frozen. Returns the network, on the CPU."""
        network = trainer.network
        freeze(network)
        torch.manual_seed(self.recipe.seed)
        if exported := self.exported_backbone:
            summarise = exported.readers["float32"]
        else:
            assert network.trunk.backbone
            summarise = torch_reader(network.trunk.backbone, self.worker.device)
        frozen = FrozenTrunk(network.trunk, summarise, self.splits, self.progress)
        self.progress.note("Fitting the heads to the frozen network")
        for method in network.methods.values():
            method.fit_frozen(frozen)
        return network.cpu()

    def tuning_outliers(self) -> dict[str, Pixels]:
        given, count = self.real_outliers()[0], 96 if self.recipe.pretrained else 256
        stand_ins = synthetic_outliers(self.splits.tune, seed=self.recipe.seed, count=count)
        # A head that trained on the rest of the given set would win on it alone.
        return stand_ins if given is None else stand_ins | {"foreign": given}

    @cached_property
    def exported_backbone(self) -> ExportedBackbone | None:
        """A pretrained one, apart from its heads. Read once its weights have stopped changing."""
        recipe, device = self.recipe, self.worker.device
        # A fine-tuned ensemble has several backbones, so no one summary can feed its heads.
        if not self.pretrained or (recipe.fine_tunes and "ensemble" in recipe.methods):
            return None
        cache = self.cache if recipe.freeze else None
        # The same under any --split, so that the int8 graph is too, and its cache is found.
        samples = always_in_train(self.splits, _INT8_SAMPLES, seed=recipe.seed)
        return export_backbone(
            self.pretrained, samples, cache=cache, device=device, progress=self.progress
        )

    def _device_images(self, outliers: Pixels | None) -> tuple[Inputs, Inputs, Inputs | None]:
        def hold(store: Pixels, rows: np.ndarray) -> Inputs:
            return DeviceImages(store, rows, self.worker.device, self.recipe.augment)

        train, tune = (
            hold(each.store, each.rows) for each in (self.splits.train, self.splits.tune)
        )
        return train, tune, None if outliers is None else hold(outliers, np.arange(len(outliers)))

    def _stored_views(self, outliers: Pixels | None) -> tuple[Inputs, Inputs, Inputs | None]:
        device, progress, splits = self.worker.device, self.progress, self.splits
        assert self.exported_backbone
        # The heads must meet both graphs. Further views go to the faster.
        readers = [*self.exported_backbone.readers.values(), self.exported_backbone.quickest]

        def plain(name: str, pixels: Pixels) -> Inputs:
            batches = map(readers[0], np.array_split(pixels, 1 + len(pixels) // 64))
            found = collect(batches, title=f"Reading {name}", total=len(pixels), progress=progress)
            return StoredViews(found[None], device)

        views = read_views(readers, splits.train, self.recipe.augment, progress)
        tune = plain("the tune images", splits.tune.pixels(slice(None)))
        foreign = None if outliers is None else plain("outliers", outliers[:_SYNTHETIC_OUTLIERS])
        return StoredViews(views, device), tune, foreign

    def real_outliers(self) -> tuple[Pixels | None, Pixels | None]:
        """Those that tune, and those that train."""
        if self.outliers is None:
            return None, None
        cut = max(round(_OUTLIER_TUNE_SHARE * len(self.outliers)), 1)
        return self.outliers.store[:cut], self.outliers.store[cut:]

    def _training_outliers(self) -> Pixels:
        if (real := self.real_outliers()[1]) is not None:
            return real
        train, rng = self.splits.train, np.random.default_rng([self.recipe.seed, 2])
        count = _FROZEN_OUTLIERS if self.recipe.freeze else _SYNTHETIC_OUTLIERS
        count = min(count, _SYNTHETIC_BYTES // train.store[0].nbytes)
        sources = train.pixels(rng.permutation(len(train))[:count])
        return np.stack([make_foreign(image, rng) for image in sources])

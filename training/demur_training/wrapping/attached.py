"""CUPID's plug-in at a cut of a frozen model."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from demur.datasets.labelled import LabelledImages
from demur.progress import SILENT, Progress
from demur.wrapping.taps import is_feature_map
from demur_training.methods.base import Tensors
from demur_training.methods.plug_in import EPOCHS, PlugIn, class_residual, cupid_loss, fit_plug_in
from demur_training.wrapping.cut import Cut, CutBatch

_BATCH = 32
_MAX_IMAGES = 2048
_MAX_HELD_BYTES = 1 << 30
_CHECK_EVERY = 5

Batch = tuple[CutBatch, Tensor]


class ModelWithPlugIn(nn.Module):
    """A model with its plug-in, for export. The layers after the cut run twice."""

    def __init__(self, cut: Cut, *, classes: int) -> None:
        super().__init__()
        self.cut, self.model = cut, cut.model
        spatial = is_feature_map([1, *cut.shape], image=cut.model.probes.shape[1:3])
        self.plug_in = PlugIn(cut.shape[0 if spatial else -1], classes, spatial=spatial)
        if not spatial and len(cut.shape) > 1:
            self.plug_in.variance = nn.Sequential(_TokenMean(), self.plug_in.variance)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensors:
        halves = self.cut(pixels)
        moved = self.plug_in(halves.features)
        return {
            "logits": halves.logits,
            "cupid_logits": halves.tail(moved.features),
            "cupid_log_var": moved.log_var,
            "cupid_deviation": moved.deviation,
        }

    def fit(self, data: LabelledImages, progress: Progress) -> None:
        """The front runs once for each image. A fifth of the batches choose the best epoch."""
        batches = list(self._cut_batches(data))
        check = batches[::_CHECK_EVERY]
        train = [each for i, each in enumerate(batches) if i % _CHECK_EVERY]
        self.plug_in.scale_to(train[0][0].features)

        def loss(halves: CutBatch, labels: Tensor) -> Tensors:
            moved = self.plug_in(halves.features)
            return cupid_loss(
                output=halves.logits,
                perturbed=halves.tail(moved.features),
                residual=class_residual(halves.logits, labels),
                log_var=moved.log_var,
                deviation=moved.deviation,
            )

        with progress.steps(f"Fitting CUPID at {self.cut.name}", EPOCHS) as advance:

            def validate() -> Tensors:
                terms = [loss(*each) for each in check]
                advance(1)
                return {name: torch.stack([t[name] for t in terms]).mean() for name in terms[0]}

            fit_plug_in(
                self.plug_in,
                epoch=lambda: (loss(*train[i]) for i in torch.randperm(len(train))),
                validate=validate,
            )

    def has_linear_tail(self) -> bool:
        halves = self.cut(self.model.probes)
        step = self.plug_in.rms * torch.arange(halves.features.numel()).sin().view(
            halves.features.shape
        )
        middle = (halves.tail(halves.features + step) + halves.tail(halves.features - step)) / 2
        return torch.allclose(middle, halves.logits, rtol=1e-4, atol=1e-4)

    def _cut_batches(self, data: LabelledImages) -> Iterator[Batch]:
        chosen, held = torch.randperm(len(data))[:_MAX_IMAGES], 0
        for count, rows in enumerate(chosen.tensor_split(max(len(chosen) // _BATCH, 2)), start=1):
            halves = self.cut(torch.tensor(data.pixels(rows.numpy())))
            yield halves, torch.tensor(data.labels[rows.numpy()])
            held += halves.held_bytes + halves.features.nbytes
            if held > _MAX_HELD_BYTES and count > 1:
                return


def fit_at(
    cut: Cut, data: LabelledImages, *, seed: int, progress: Progress = SILENT
) -> ModelWithPlugIn:
    """Fit a plug-in at `cut`. One seed gives every cut the same images in the same batches."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        attached = ModelWithPlugIn(cut, classes=len(data.classes))
        torch.manual_seed(seed)
        attached.fit(data, progress)
    return attached


class _TokenMean(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.flatten(1, -2).mean(dim=1)

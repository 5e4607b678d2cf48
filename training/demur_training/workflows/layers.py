"""The job behind `demur layers`. torch is imported only when it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from demur.datasets import class_names
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.progress import SILENT, Progress
from demur.schema.errors import UsageError
from demur.workflows.arguments import Names, Seed, Shape, StrPath, checked, require_torch
from demur.workflows.model_input import describe
from demur.workflows.options import DataOptions, ForeignModelOptions
from demur.workflows.reading import read_examples
from demur.workflows.wrap import read_splits
from demur.wrapping.class_order import choose_classes

if TYPE_CHECKING:
    from demur_training.wrapping.depth import ByDepth


class _Options(ForeignModelOptions, DataOptions): ...


@checked
def compare_layers(
    weights: StrPath,
    data: StrPath,
    *,
    out: Path,
    backbone: str | None = None,
    size: Shape | None = None,
    layers: Names | None = None,
    ood: StrPath | None = None,
    seed: Seed = 0,
    progress: Progress = SILENT,
    **options: Unpack[_Options],
) -> "ByDepth":
    require_torch("layers")
    from demur_training.wrapping.cut import Cut
    from demur_training.wrapping.depth import compare_cuts, plot
    from demur_training.wrapping.model_files import supply_files
    from demur_training.wrapping.torch_module import TorchModule

    if out.suffix.casefold() != ".svg" or not out.parent.is_dir():
        raise UsageError(f"--out must be an .svg file in a folder that exists, not {str(out)!r}.")
    supplied = supply_files(str(weights), backbone=backbone)
    examples = read_examples(data, options, progress)
    classes = choose_classes(options["classes"], supplied.classes, class_names(examples), progress)
    declared = describe(supplied.input, size, options, classes=classes, progress=progress)
    wrapped, preprocessing = supplied.open(declared), declared.preprocessing
    if not isinstance(wrapped, TorchModule):
        raise UsageError("A TorchScript model cannot be cut. Pass its weights, with --backbone.")
    cuts = [Cut(wrapped.model, name) for name in dict.fromkeys(layers or wrapped.model.stages())]
    splits = read_splits(wrapped, declared, examples, seed=seed, progress=progress)
    plugin, tune = (each.without_other(classes) for each in (splits.plugin, splits.tune))
    if ood:
        foreign = load_images(read_unlabelled(ood), UNLABELLED, preprocessing, progress).store
    else:
        foreign = synthetic_outliers(tune, seed=seed)["foreign"]
    progress.note(f"Fitting the plug-in at {', '.join(cut.name for cut in cuts)}")
    result = compare_cuts(
        cuts, fit=plugin, known=tune, foreign=foreign, seed=seed, progress=progress
    )
    out.write_text(plot(result), encoding="utf-8")
    progress.note(f"Wrote {out}")
    return result

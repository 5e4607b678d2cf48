"""`demur.wrap`."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Unpack, cast

import numpy as np
from pydantic import InstanceOf

from demur.bundle.store import check_destination
from demur.certify.guards import refuse_selected
from demur.certify.split_choice import choose_split, possible_splits
from demur.datasets import Example, with_other
from demur.datasets.loading import load_images
from demur.datasets.splits import Splits
from demur.progress import Progress, WarningRecorder
from demur.reporting.bundle_tables import NEW_DATA, null_fields
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Manifest, Policy, Preprocessing
from demur.scores.appearance import APPEARANCE
from demur.workflows.arguments import Seed, Shape, StrPath, checked, require_torch
from demur.workflows.options import WrapOptions
from demur.workflows.publishing import BuildResult, publish, show_within_reach
from demur.workflows.reading import read_with_policy
from demur.wrapping import pipeline
from demur.wrapping.class_order import choose_classes, stated_beside
from demur.wrapping.conventions import InputForm
from demur.wrapping.diagnosis import check_accuracy
from demur.wrapping.onnx_file import supply_onnx
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel, WrappedModel

_CHOICES = [{"plugin": n, "tune": n, "calibration": 100 - 2 * n} for n in (20, 15, 10)]
_MIN_IMAGES = 8


@checked
def wrap(
    model_file: StrPath | InstanceOf[SuppliedModel] | Callable[..., object],
    data: StrPath,
    *,
    out: StrPath,
    size: Shape,
    features: str | None = None,
    backbone: str | None = None,
    layer: str | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[WrapOptions],
) -> BuildResult:
    """Write a certified bundle of an ONNX file, or of a timm `backbone`'s weights, to `out`.

    The images must be new to the model, which demur cannot check. If the risk cannot be
    certified, the bundle is still written. For a torch module, call `demur_training.wrap`.
    """
    progress = WarningRecorder(progress)
    supplied = _supplied(model_file, features=features, backbone=backbone, layer=layer)
    mean, std = tuple(options["mean"]), tuple(options["std"])
    form = InputForm(mean=mean, std=std, layout=options["layout"], channels=options["channels"])
    choose = partial(choose_classes, options["classes"], supplied.classes, progress=progress)
    examples, classes, policy = read_with_policy(data, options, progress, choose_classes=choose)
    refuse_selected(example.name for example in examples)
    check_destination(Path(out), overwrite=overwrite)
    shape = cast("tuple[int, int]", size)
    declared = ModelDescription(classes=classes, shape=shape, form=form, output=options["output"])
    _compare_flags(supplied, form, progress)
    model, preprocessing = supplied.open(declared), declared.preprocessing(options["fit"])
    progress.warn(NEW_DATA)
    splits = read_splits(
        model, declared, examples, preprocessing, policy, seed=seed, progress=progress
    )
    show_within_reach(policy, splits.calibration, progress)

    progress.note(f"Fitting on {len(splits.plugin):,} images")
    draft = pipeline.draft_of(model, declared, preprocessing, splits, seed=seed, progress=progress)
    progress.note(f"Tuning on {len(splits.tune):,} and calibrating on {len(splits.calibration):,}")
    bundle = pipeline.certify(draft, splits, policy=policy, seed=seed, progress=progress)
    _report_missing_heads(bundle.manifest, progress)
    return publish(bundle, splits, out, seed=seed, overwrite=overwrite, progress=progress)


def read_splits(
    model: WrappedModel,
    declared: ModelDescription,
    examples: Sequence[Example],
    preprocessing: Preprocessing,
    policy: Policy | None = None,
    *,
    seed: int,
    progress: Progress,
) -> Splits:
    """Decode and split the images, and check that the model can classify them.

    Without a `policy`, the calibration split holds every image that any policy would put there.
    """
    data = load_images(examples, with_other(declared.classes), preprocessing, progress)
    fix = f"Each split needs {_MIN_IMAGES} images, and a certificate hundreds. Add data."
    least = dict.fromkeys(_CHOICES[0], _MIN_IMAGES)
    draw = partial(Splits.draw, data, seed=seed, least=least, fix=fix)
    _, splits = (
        choose_split(policy, _CHOICES, draw) if policy else [*possible_splits(_CHOICES, draw)][-1]
    )
    if (
        min(len(each.without_other(declared.classes)) for each in (splits.plugin, splits.tune))
        < _MIN_IMAGES
    ):
        raise DatasetError(f"Nearly every image is labelled other. {fix}")
    for doubt in check_accuracy(
        model, declared.form, splits.fitted_on.without_other(declared.classes)
    ):
        progress.warn(doubt)
    return splits


def _supplied(
    model: object, *, features: str | None, backbone: str | None, layer: str | None
) -> SuppliedModel:
    if isinstance(model, SuppliedModel):  # From demur_training.wrap, which opens its own module.
        return model
    if not isinstance(model, str):
        raise UsageError("demur.wrap takes a file. For a torch module, call demur_training.wrap.")
    if not (file := Path(model)).is_file():
        raise UsageError(f"{file} is not a file. Name an ONNX model, or weights for --backbone.")
    if backbone is None:
        if layer:
            raise UsageError("CUPID needs a torch model. Add --backbone, or drop --layer.")
        return supply_onnx(file, features=features)
    if features:
        raise UsageError("--features names a node of an ONNX file. Drop it, or --backbone.")
    require_torch("wrap --backbone")
    open_timm = entry_points(group="demur.wrappers")["timm"].load()
    opener = partial(open_timm, file, backbone=backbone, layer=layer)
    return SuppliedModel(opener, classes=stated_beside(file))


def _compare_flags(supplied: SuppliedModel, form: InputForm, progress: Progress) -> None:
    """Only a warning, because exporters copy this metadata from templates."""
    for name, value in supplied.flags.items():
        is_std = name == "std"
        if not (
            np.allclose(form.std, float(Fraction(value)), 0.01)
            if is_std
            else form.channels == value
        ):
            progress.warn(f"The model's metadata asks for --{name} {value}, which was not given.")


def _report_missing_heads(manifest: Manifest, progress: Progress) -> None:
    tuning = manifest.graphs["float32"].tuning
    nulls = ", ".join(null_fields(manifest, tuning))
    progress.note(f"These fields of the Answer will be null: {nulls}.")
    if tuning.sources.ood == APPEARANCE:
        progress.warn(
            "The model has no layer with weights before its output, so foreign images are found "
            "by their colours and textures alone. Name a feature tensor with --features."
        )
    if tuning.gates.quality is None:
        progress.warn(
            "There is no quality gate, as the model has no early layers. It never says retake."
        )

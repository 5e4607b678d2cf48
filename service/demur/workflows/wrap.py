"""`demur.wrap`."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Unpack, cast

from pydantic import InstanceOf

from demur.bundle.store import check_destination
from demur.certify.guards import refuse_selected
from demur.certify.split_choice import choose_split, possible_splits
from demur.datasets import Example, with_other
from demur.datasets.loading import load_images
from demur.datasets.splits import Splits
from demur.progress import Progress, WarningRecorder
from demur.reporting.bundle_tables import NEW_DATA, NO_QUALITY_GATE, null_fields
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Manifest, Policy
from demur.scores.appearance import APPEARANCE
from demur.workflows.arguments import Seed, Shape, StrPath, checked, require_torch
from demur.workflows.model_input import describe
from demur.workflows.options import WrapOptions
from demur.workflows.policy import check_joined_series
from demur.workflows.publishing import BuildResult, publish, show_within_reach
from demur.workflows.reading import read_with_policy
from demur.wrapping import pipeline
from demur.wrapping.beside import warn_of_licence
from demur.wrapping.class_order import choose_classes
from demur.wrapping.diagnosis import check_accuracy
from demur.wrapping.hub_names import is_hub_name
from demur.wrapping.onnx_file import supply_onnx
from demur.wrapping.wrapped_model import ModelDescription, SuppliedModel, WrappedModel

_CHOICES = [{"plugin": n, "tune": n, "calibration": 100 - 2 * n} for n in (20, 15, 10)]
_MIN_IMAGES = 8
# How a zip archive, torch's older format and safetensors begin.
_TORCH_FILE = re.compile(rb"PK\x03\x04|\x80\x02\x8a\n|....\0{4}\{", re.DOTALL)


@checked
def wrap(
    model_file: StrPath | InstanceOf[SuppliedModel] | Callable[..., object],
    data: StrPath,
    *,
    out: StrPath,
    size: Shape | None = None,
    features: str | None = None,
    backbone: str | None = None,
    layer: str | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[WrapOptions],
) -> BuildResult:
    """Write a certified bundle of a model's file, folder or name on the Hub to `out`.

    The images must be new to the model, which demur cannot check. If the risk cannot be
    certified, the bundle is still written. For a torch module, call `demur_training.wrap`.
    """
    progress = WarningRecorder(progress)
    supplied = _supplied(model_file, features=features, backbone=backbone, layer=layer)
    warn_of_licence(supplied.origin, progress)
    choose = partial(choose_classes, options["classes"], supplied.classes, progress=progress)
    examples, classes, policy = read_with_policy(data, options, progress, choose_classes=choose)
    refuse_selected(example.name for example in examples)
    check_destination(Path(out), overwrite=overwrite)
    declared = describe(
        supplied.input,
        size,
        options,
        classes=classes,
        layout=options["layout"],
        output=options["output"],
        progress=progress,
    )
    model = supplied.open(declared)
    progress.warn(NEW_DATA)
    splits = read_splits(model, declared, examples, policy, seed=seed, progress=progress)
    check_joined_series(policy, examples, splits.data, progress)
    show_within_reach(policy, splits.calibration, progress)

    progress.note(f"Fitting on {len(splits.plugin):,} images")
    draft = pipeline.draft_of(
        model, declared, splits, origin=supplied.origin, seed=seed, progress=progress
    )
    progress.note(f"Tuning on {len(splits.tune):,} and calibrating on {len(splits.calibration):,}")
    bundle = pipeline.certify(draft, splits, policy=policy, seed=seed, progress=progress)
    _report_missing_heads(bundle.manifest, progress)
    return publish(bundle, splits, out, seed=seed, overwrite=overwrite, progress=progress)


def read_splits(
    model: WrappedModel,
    declared: ModelDescription,
    examples: Sequence[Example],
    policy: Policy | None = None,
    *,
    seed: int,
    progress: Progress,
) -> Splits:
    """Decode and split the images, and check that the model can classify them.

    Without a `policy`, the calibration split holds every image that any policy would put there.
    """
    data = load_images(examples, with_other(declared.classes), declared.preprocessing, progress)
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
    known, assumed = splits.fitted_on.without_other(declared.classes), declared.scale_is_assumed
    for warning in check_accuracy(model, declared.form, known, scale_is_assumed=assumed):
        progress.warn(warning)
    return splits


def _supplied(
    model: object, *, features: str | None, backbone: str | None, layer: str | None
) -> SuppliedModel:
    if isinstance(model, SuppliedModel):  # From demur_training.wrap, which opens its own module.
        return model
    if not isinstance(model, str):
        raise UsageError("demur.wrap takes a file. For a torch module, call demur_training.wrap.")
    path = Path(model)
    if not (path.exists() or is_hub_name(model)):
        raise UsageError(f"{path} is not a file or a folder. Name a model, or its weights.")
    if not backbone and (file := _onnx_file(path)):
        if layer:
            raise UsageError("CUPID needs a torch model. Add --backbone, or drop --layer.")
        return supply_onnx(file, features=features)
    if features:
        raise UsageError("--features names a node of an ONNX file. Drop it, or wrap such a file.")
    require_torch("wrap, for any model but ONNX (such as a transformers one),")
    files = import_module("demur_training.wrapping.model_files")
    return cast("SuppliedModel", files.supply_files(model, backbone=backbone, layer=layer))


def _onnx_file(path: Path) -> Path | None:
    """The ONNX model in a folder, or the file unless torch or safetensors wrote it."""
    if not path.is_file():
        return next(filter(Path.is_file, (path / "model.onnx", path / "onnx/model.onnx")), None)
    with path.open("rb") as file:
        is_torch = _TORCH_FILE.match(file.read(9)) and path.suffix != ".keras"
    return None if is_torch else path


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
        progress.warn(NO_QUALITY_GATE)

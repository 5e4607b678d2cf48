"""`demur.adapt`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from demur.bundle.seen import Seen
from demur.bundle.store import check_destination
from demur.certify import adaptation
from demur.certify.guards import refuse_seen, refuse_selected, unchecked_groups, warn_of_reuse
from demur.datasets import with_other
from demur.datasets.examples import loosely
from demur.datasets.exports import is_selected
from demur.datasets.labelled import LabelledImages
from demur.datasets.loading import load_images
from demur.datasets.unlabelled import refuse_doubtful
from demur.encoders.stored import remembering
from demur.evaluation.advice import after_adapting
from demur.evaluation.model_run import ModelRun
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.inference.scorer import Scorer
from demur.loading.opening import open_model
from demur.progress import Progress, WarningRecorder
from demur.reporting.bundle_tables import NEW_DATA, NO_QUALITY_GATE
from demur.reporting.html.report_data import as_on_a_cpu
from demur.reporting.side_by_side import side_by_side
from demur.schema.answer import OTHER
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Manifest
from demur.text import some_of
from demur.workflows.arguments import OneOrMorePaths, Seed, Share, StrPath, checked
from demur.workflows.options import CertifyOptions
from demur.workflows.policy import check_joined_series
from demur.workflows.publishing import BuildResult, publish, show_within_reach, too_few
from demur.workflows.reading import read_with_policy

_UNUSED = "referred images of groups that calibrate"
_SEEN = (
    "Its encoder may know them by heart: remove these. If it is an adapted model, and they are "
    "the site's earlier labels, adapt the model that it came from."
)


@checked
def adapt(
    model: StrPath,
    data: OneOrMorePaths,
    *,
    out: StrPath,
    fit_share: Share | None = None,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[CertifyOptions],
) -> BuildResult:
    """Fit new heads and gates to a model's encoder, certify them, and write the bundle to `out`.

    The images must be a random sample of what the model will see. Their classes may differ from
    its own. The policy stays as it was, except for what is named. If the risk cannot be certified,
    the bundle is still written, unless the images are too few to certify anything.
    """
    progress = WarningRecorder(progress)
    check_destination(Path(out), overwrite=overwrite)
    old = open_model(model, RuntimeChoice(device="cpu")).require(Classifier)
    manifest, name = old.bundle.manifest, old.info.name
    encoder, runtimes = remembering(old.bundle)
    old.scorer = Scorer(runtimes[old.info.precision], manifest.methods)
    choose = partial(_classes, manifest, options["critical"] is not None, progress)
    examples, classes, policy = read_with_policy(
        data, options, progress, choose_classes=choose, previous=manifest.policy
    )
    if all(is_selected(each.name) for each in examples):
        refuse_selected(each.name for each in examples)
    labelled = load_images(examples, with_other(classes), manifest.preprocessing, progress)
    check_joined_series(policy, examples, labelled, progress)
    refuse_seen(seen := Seen.of(old.bundle), labelled, model=name, fix=_SEEN)
    warn_of_reuse(seen, labelled, progress, model=name)
    if warning := unchecked_groups(seen, name):
        progress.warn(warning)
    if manifest.provenance.get("wrapped"):
        progress.warn(NEW_DATA)

    splits = adaptation.split(labelled, classes, policy, fit_share=fit_share, seed=seed)
    show_within_reach(policy, splits.calibration, progress)
    if stopped := too_few(manifest, policy, splits, progress):
        return stopped
    fitted, calibrated = splits.sizes.values()
    progress.note(f"Fitting on {fitted:,} images, and calibrating on {calibrated:,}.")
    if unused := len(labelled) - fitted - calibrated:
        progress.note(f"Left out {unused:,} {_UNUSED}.")
        progress.leave_out(_UNUSED, unused)
    bundle, cached = adaptation.adapt(
        old.bundle, encoder, splits, classes=classes, policy=policy, seed=seed, progress=progress
    )
    if "quality" not in bundle.manifest.methods:
        progress.warn(NO_QUALITY_GATE)
    if manifest.torchscript:
        progress.note("The new bundle has no TorchScript graph, since writing one needs torch.")

    before = ModelRun.of(old, _relabelled(splits.calibration, manifest.classes))
    after = ModelRun.of(as_on_a_cpu(bundle, Path(out).name, cached), splits.calibration)
    advice = after_adapting(str(model), before, after, splits)
    result = publish(
        bundle,
        splits,
        out,
        seed=seed,
        overwrite=overwrite,
        progress=progress,
        cached=cached,
        advice=advice,
    )
    return replace(result, summary=[side_by_side(before, after), *result.summary])


def _classes(
    old: Manifest, names_critical: bool, progress: Progress, found: Sequence[str]
) -> Sequence[str]:
    """Those of the data. The ones that the model knows come first, in its own order."""
    kept = [name for name in old.classes if name in found]
    classes = [*kept, *(name for name in found if name not in kept and loosely(name) != OTHER)]
    if len(classes) < 2:
        raise DatasetError(f"Adapting needs two classes, and the data has only {some_of(found)}.")
    refuse_doubtful(classes, known=old.classes, can_exclude=False)
    lost = [name for name in old.policy.critical if name not in kept]
    if kept and lost and not names_critical:
        raise UsageError(
            f"No image is labelled {some_of(lost)}, which the model counts as critical, so the new "
            "model could never find it. Add some, or name the new critical classes with --critical."
        )
    if kept and (absent := [name for name in old.classes if name not in kept]):
        progress.warn(f"No image is labelled {some_of(absent)}, so the new model lacks that class.")
    if classes != [*old.classes]:
        progress.note(f"The new model's classes are {', '.join(classes)}.")
    return classes


def _relabelled(data: LabelledImages, classes: Sequence[str]) -> LabelledImages:
    """For a model with these `classes`, to which any further one is `other`."""
    places = [classes.index(name) if name in classes else len(classes) for name in data.classes]
    return replace(data, labels=np.array(places)[data.labels], classes=with_other(classes))

"""`demur.calibrate`."""

from pathlib import Path
from typing import Unpack

from demur.bundle.seen import Seen
from demur.bundle.store import check_destination
from demur.certify import recalibration
from demur.certify.guards import (
    refuse_known_outliers,
    refuse_seen,
    refuse_selected,
    unchecked_groups,
    warn_of_reuse,
)
from demur.datasets import with_other
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.evaluation.advice import after_calibrating
from demur.inference.classifier import Classifier
from demur.inference.graph_choice import RuntimeChoice
from demur.loading.opening import open_model
from demur.progress import Progress, WarningRecorder
from demur.reporting.bundle_tables import served_on_cpu
from demur.schema.errors import UsageError
from demur.schema.manifest import Manifest, Policy
from demur.workflows.arguments import Seed, StrPath, checked
from demur.workflows.options import CertifyOptions
from demur.workflows.policy import check_joined_series, resolve_policy
from demur.workflows.publishing import BuildResult, publish, show_within_reach, too_few
from demur.workflows.reading import read_with_policy


@checked
def calibrate(
    model: StrPath,
    data: StrPath,
    *,
    out: StrPath,
    retune: bool = False,
    outliers: StrPath | None = None,
    dry_run: bool = False,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Unpack[CertifyOptions],
) -> BuildResult:
    """Certify a model on new labelled images, and write the new bundle to `out`.

    The images must be a random sample of what the model will see. Label those of no class
    `other`. The policy stays as it was, except for what is named. If the risk or triage cannot
    be certified, the bundle is still written, unless the images are too few to certify anything.
    """
    progress = WarningRecorder(progress)
    if outliers and not retune:
        raise UsageError("--outliers is only used to tune. Add --retune, or drop it.")
    if not dry_run:
        check_destination(Path(out), overwrite=overwrite)
    # New probes are about to be recorded, so this machine must first reproduce the old ones.
    task = open_model(model, RuntimeChoice(device="cpu", precision="float32"))
    bundle = task.require(Classifier).bundle
    old = bundle.manifest
    resolve_policy(old.classes, options, old.policy)  # A wrong flag is named before any reading.
    examples, _, policy = read_with_policy(
        data, options, progress, choose_classes=lambda _: old.classes, previous=old.policy
    )
    refuse_selected(example.name for example in examples)
    foreign = None
    if outliers:
        foreign = load_images(read_unlabelled(outliers), UNLABELLED, old.preprocessing, progress)
    labelled = load_images(examples, with_other(old.classes), old.preprocessing, progress)
    check_joined_series(policy, examples, labelled, progress)
    refuse_seen(seen := Seen.of(bundle), labelled, model=task.info.name)
    if warning := unchecked_groups(seen, task.info.name):
        progress.warn(warning)
    if retune:
        warn_of_reuse(seen, labelled, progress, model=task.info.name)
    if foreign:
        refuse_known_outliers(foreign, labelled)

    splits = recalibration.split(labelled, retune=retune, seed=seed)
    show_within_reach(policy, splits.calibration, progress, new_gates=retune)
    if dry_run:
        return BuildResult(splits=splits.sizes, warnings=progress.warnings)
    if stopped := too_few(old, policy, splits, progress, new_gates=retune):
        return stopped
    progress.note(f"Calibrating on {len(splits.calibration):,} images.")
    if retune:
        renewed = recalibration.retune(
            bundle, splits, outliers=foreign, policy=policy, seed=seed, progress=progress
        )
    else:
        renewed = recalibration.recalibrate(
            bundle, labelled, policy=policy, seed=seed, progress=progress
        )
        _report_critical_gate(renewed.manifest, old.policy, progress)
    counts = renewed.manifest.graphs["float32"].calibration.class_counts
    if absent := [name for name, n in zip(old.classes, counts, strict=True) if not n]:
        progress.warn(
            f"No calibration image is of {', '.join(map(repr, absent))}. The certificates do not "
            "cover traffic that holds any."
        )
    advice = after_calibrating(str(model), bundle, renewed, served_on_cpu(renewed.manifest), splits)
    return publish(
        renewed, splits, out, seed=seed, overwrite=overwrite, progress=progress, advice=advice
    )


def _report_critical_gate(manifest: Manifest, previous: Policy, progress: Progress) -> None:
    policy = manifest.policy
    same_classes = policy.critical == previous.critical
    if not policy.critical or (same_classes and policy.critical_risk == previous.critical_risk):
        return
    for precision, graph in manifest.graphs.items():
        if graph.tuning.gates.critical is not None:
            progress.note(f"Refitted the {precision} graph's critical gate.")
        elif graph.tuning.sources.deferral:
            progress.note(f"The {precision} graph's stored tune scores need no critical gate.")
        else:
            progress.warn(
                f"The {precision} graph has no critical gate now: its stored tune scores are not "
                "for these critical classes. The critical bound is still tested. Use --retune to "
                "fit a gate."
            )

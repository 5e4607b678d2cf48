"""`demur calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import options
from demur.cli.output import say, warn
from demur.schema.errors import UsageError
from demur.schema.manifest import Manifest, Policy


def calibrate(
    model: options.Model,
    data: options.Data,
    out: options.Out,
    retune: Annotated[
        bool,
        typer.Option(
            "--retune", help="Choose sources, gates and thresholds again, on 30% of the data."
        ),
    ] = False,
    outliers: Annotated[
        Path | None, typer.Option(help="Foreign images for --retune. Default: synthetic ones.")
    ] = None,
    risk: options.Risk = None,
    critical: options.Critical = None,
    critical_risk: options.CriticalRisk = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    part: options.HeldOutPart = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
) -> None:
    """Certify a model on new labelled images, without training it again.

    The images must be a random sample of what it will see, not the cases that it referred.

    The policy stays as it was, except for what you name.
    """
    import numpy as np

    from demur.bundle.seen import Seen
    from demur.bundle.store import check_destination
    from demur.certify import recalibration
    from demur.cli import data as reading
    from demur.cli.summary import finish, show_outlook
    from demur.datasets import Columns
    from demur.inference.classifier import Classifier
    from demur.inference.graph_choice import RuntimeChoice
    from demur.inference.opening import open_model

    if outliers and not retune:
        raise UsageError("--outliers is only used to tune. Add --retune, or drop it.")
    check_destination(out, overwrite=overwrite)
    # New probes are about to be recorded, so this machine must first reproduce the old ones.
    task = open_model(model, RuntimeChoice(device="cpu", precision="float32"))
    name, bundle = task.info.name, task.require(Classifier).bundle
    manifest = bundle.manifest
    classes, preprocessing = manifest.classes, manifest.preprocessing
    policy = options.resolve_policy(
        classes, risk=risk, critical=critical, critical_risk=critical_risk, previous=manifest.policy
    )
    columns = Columns(path=path_column, label=label_column, group=group_column)
    examples = reading.read_examples(data, columns=columns, part=part, usual_part="val")
    foreign = None
    if outliers:
        unlabelled = reading.read_unlabelled(outliers)
        foreign = reading.load_labelled(unlabelled, [reading.UNLABELLED], preprocessing)
    images = reading.load_labelled(examples, classes, preprocessing)
    fix = "A certificate needs new images: remove these."
    reading.refuse_seen(Seen.of(bundle), images, model=name, fix=fix)
    if foreign:
        reading.refuse_known_outliers(foreign, images)

    parts = {"calibration": np.arange(len(images))}
    if retune:
        parts = recalibration.retune_split(images, seed=seed)
    held_out = images.subset(parts["calibration"])
    show_outlook(policy, held_out)
    say(f"Calibrating on {len(held_out):,} images.")
    if retune:
        tune = images.subset(parts["tune"])
        renewed = recalibration.retune(
            bundle, tune=tune, calibration=held_out, outliers=foreign, policy=policy, seed=seed
        )
    else:
        renewed = recalibration.recalibrate(bundle, held_out, policy=policy, seed=seed)
        _remark_on_critical_gate(renewed.manifest, previous=manifest.policy)
    _warn_of_absent_classes(renewed.manifest)
    finish(renewed, out, data=images, parts=parts, seed=seed, overwrite=overwrite)


def _remark_on_critical_gate(manifest: Manifest, *, previous: Policy) -> None:
    policy = manifest.policy
    same_classes = policy.critical == previous.critical
    if not policy.critical or (same_classes and policy.critical_risk == previous.critical_risk):
        return
    for precision, graph in manifest.graphs.items():
        if graph.tuning.sources.deferral:
            say(f"Refitted the {precision} graph's critical gate on its stored tune scores.")
        else:
            warn(
                f"The {precision} graph has no critical gate now: its stored tune scores are not "
                "for these critical classes. The critical bound is still tested. Use --retune to "
                "fit a gate."
            )


def _warn_of_absent_classes(manifest: Manifest) -> None:
    counts = manifest.graphs["float32"].calibration.class_counts
    if absent := [name for name, n in zip(manifest.classes, counts, strict=True) if not n]:
        warn(
            f"No calibration image is of {', '.join(map(repr, absent))}. The certificates do not "
            "cover traffic that holds any."
        )

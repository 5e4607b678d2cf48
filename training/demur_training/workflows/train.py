"""`demur_training.train`. torch is imported only when it runs, so that its help needs none."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from demur.datasets import Columns, class_names, read_dataset
from demur.progress import Progress, WarningRecorder
from demur.schema.errors import DatasetError, UsageError
from demur.schema.model_info import Device
from demur.workflows import arguments
from demur.workflows.arguments import (
    Count,
    Frames,
    Names,
    Numbers,
    Positive,
    Seed,
    Shape,
    Share,
    StrPath,
)
from demur.workflows.policy import for_data, resolve_policy, strata_columns
from demur.workflows.publishing import BuildResult
from demur_training.recipe import SMALL, Augmentation, Recipe
from demur_training.splits import named_shares

_SMALL_SIDE = 56


@arguments.checked
def train(
    data: StrPath,
    *,
    out: StrPath,
    task: Literal["classify", "upscale"] = "classify",
    scale: Annotated[int, Field(ge=2, le=8)] | None = None,
    methods: Names | None = None,
    backbone: str = SMALL,
    weights: StrPath | None = None,
    freeze: bool = False,
    cache: StrPath | None = None,
    last_blocks: Count | None = None,
    learning_rate: Positive | None = None,
    size: Shape | None = None,
    epochs: Count = 20,
    augment: Augmentation = "upright",
    outliers: StrPath | None = None,
    exclude: Names | None = None,
    split: Numbers = (70, 4, 8, 18),
    long_tail: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1,
    set: Sequence[str] | None = None,
    window: Numbers | None = None,
    about: StrPath | None = None,
    risk: Share | None = None,
    critical: Names | None = None,
    critical_risk: Share | None = None,
    false_alarm_risk: Share | None = None,
    strata: str | None = None,
    series: Frames | None = None,
    images: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    torchscript: bool = False,
    seed: Seed = 0,
    device: Device = "auto",
    resume: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    tune_only: bool = False,
    progress: Progress | None = None,
) -> BuildResult:
    """Train a model, certify it on held-out images, and write its bundle to `out`.

    `set` lists options of the methods, such as "gem.variant=core". If the risk cannot be
    certified, the bundle is still written. Under torchrun, the first process reports and writes.
    """
    arguments.require_torch("train")
    from demur_training.loop.processes import find_worker, torch_for_training
    from demur_training.methods.options import parse_options, resolve_methods
    from demur_training.model.feature_cache import default_cache
    from demur_training.model.pretrained import usual_side
    from demur_training.workflows.job import TrainingJob
    from demur_training.workflows.train_classifier import train_classifier
    from demur_training.workflows.train_upscaler import train_upscaler

    if window is not None and not (len(window) == 2 and -np.inf < window[0] < window[1] < np.inf):
        raise UsageError(f"--window takes two rising numbers, such as 0,4095; got {window}.")
    shape = cast("tuple[int, int] | None", size)
    worker = find_worker(device)
    job = TrainingJob(
        out=Path(out),
        shares=named_shares(split),
        window=(window[0], window[1]) if window else None,
        about=_read_about(Path(about)) if about else None,
        epochs=epochs,
        torchscript=torchscript,
        seed=seed,
        worker=worker,
        resume=resume,
        overwrite=overwrite,
        progress=WarningRecorder(progress if worker.leads else None),
    )
    if task == "upscale":
        refuse = arguments.refuse_classifier_options
        refuse(methods=methods, set=set, backbone=backbone != SMALL, augment=augment != "upright")
        refuse(outliers=outliers, exclude=exclude, long_tail=long_tail > 1, dry_run=dry_run)
        refuse(risk=risk, critical=critical, critical_risk=critical_risk, tune_only=tune_only)
        refuse(path_column=path_column, label_column=label_column, group_column=group_column)
        refuse(images=images, false_alarm_risk=false_alarm_risk, strata=strata, series=series)
        refuse(weights=weights, freeze=freeze, cache=cache, last_blocks=last_blocks)
        refuse(learning_rate=learning_rate)
        if shape and shape[0] != shape[1]:
            raise UsageError("An upscaler trains on square patches. Give --size one number.")
        with torch_for_training():
            return train_upscaler(job, Path(data), scale=scale, size=shape[0] if shape else None)
    if scale:
        raise UsageError("--scale is for super-resolution. Add --task upscale.")
    if backbone == SMALL and (weights or freeze or last_blocks):
        raise UsageError(
            "--weights, --freeze and --last-blocks need a pretrained backbone, such as "
            "--backbone dinov2-small."
        )
    if freeze and (last_blocks or worker.processes > 1):
        raise UsageError("--freeze trains no block, so it takes no --last-blocks, and no torchrun.")
    if cache and not freeze:
        raise UsageError("--cache holds a frozen backbone's features. Add --freeze.")
    side = _SMALL_SIDE if backbone == SMALL else usual_side(backbone)

    if not dry_run:
        job.prepare_destination(may_restart=tune_only and overwrite)
    columns = Columns(path_column, label_column, group_column, strata_columns(strata))
    examples = read_dataset(data, columns=columns, images=images, progress=job.progress)
    excluded = arguments.named_classes(exclude or (), class_names(examples), option="--exclude")
    examples = [example for example in examples if example.label not in excluded]
    if len(classes := class_names(examples)) < 2:
        raise DatasetError(f"Training needs at least two classes, and has {list(classes)}.")
    policy = resolve_policy(
        classes,
        risk=risk,
        critical=critical,
        critical_risk=critical_risk,
        false_alarm_risk=false_alarm_risk,
        strata=strata,
        series=series,
    )
    policy = for_data(policy, examples)
    chosen = resolve_methods(methods or ())
    if backbone == SMALL and isinstance(first := examples[0].source, np.ndarray):
        side = min(side, len(first))  # Enlarging small arrays would add nothing.
    recipe = Recipe(
        methods=chosen,
        options=parse_options(set or (), chosen),
        backbone=backbone,
        shape=shape or (side, side),
        weights=Path(weights) if weights else None,
        freeze=freeze,
        last_blocks=last_blocks,
        learning_rate=learning_rate,
        epochs=epochs,
        augment=augment,
        seed=seed,
    )
    with torch_for_training():
        return train_classifier(
            job,
            examples,
            recipe,
            policy,
            outliers=outliers,
            cache=Path(cache) if cache else default_cache(),
            long_tail=long_tail,
            dry_run=dry_run,
            tune_only=tune_only,
        )


def _read_about(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"--about names {file}, which is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise UsageError(
            f"--about takes a Markdown file, and {file} is not a file that can be read."
        ) from error

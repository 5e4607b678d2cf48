"""`demur train`: its steps, and what it says along the way."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import JsonValue

from demur.bundle.store import check_destination
from demur.certify.assembly import certify_draft
from demur.cli import output
from demur.cli.data import (
    UNLABELLED,
    beside,
    load_labelled,
    read_unlabelled,
    refuse_known_outliers,
)
from demur.cli.options import listed, named_classes, resolve_policy
from demur.cli.output import progress, say, warn
from demur.cli.summary import finish, show_outlook
from demur.cli.tables import show_heading, show_table
from demur.datasets import Columns, Example, class_names, read_dataset
from demur.datasets.labelled import LabelledImages
from demur.schema.errors import DatasetError, DeviceError, UsageError
from demur.schema.manifest import Preprocessing
from demur_training.export.draft import export_draft, tune_graphs
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.processes import Worker, find_place, joined
from demur_training.loop.run import Run
from demur_training.loop.trainer import Trainer
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.backbones import SMALL, default_size
from demur_training.recipe import Recipe
from demur_training.splits import SPLITS, Splits, deal, parse_shares

if TYPE_CHECKING:
    from demur_training.cli.train import Train

_MIN_OUTLIERS = 10


def train(call: "Train") -> None:
    place = find_place(call.device)
    output.out.quiet = output.err.quiet = not place.leads
    try:
        _train(call, place)
    except torch.OutOfMemoryError as error:
        raise DeviceError(
            "The GPU ran out of memory. Free it, or choose a smaller --size or --backbone."
        ) from error
    finally:
        output.out.quiet = output.err.quiet = False  # A process that fails alone must say why.


def _train(call: "Train", place: Worker) -> None:
    shares = parse_shares(call.split)
    checkpoint_path = beside(call.out, ".checkpoint")
    if not call.dry_run:
        prepare_destination(call, checkpoint_path)
    examples = _read_examples(call)
    classes = class_names(examples)
    policy = resolve_policy(
        classes, risk=call.risk, critical=call.critical, critical_risk=call.critical_risk
    )
    recipe = _recipe(call, examples)
    preprocessing = Preprocessing(size=recipe.size, window=parse_window(call.window))
    cache_dir = None if call.dry_run else checkpoint_path.parent
    data = load_labelled(examples, classes, preprocessing, cache_dir=cache_dir)
    parts = deal(data, shares=shares, seed=call.seed, long_tail=call.long_tail)
    splits = Splits.of(data, parts)
    outliers = _read_outliers(call, data, preprocessing, cache_dir)
    _show_splits(splits)
    show_outlook(policy, splits.calibration)
    if call.dry_run:
        return

    run = Run(recipe, splits, place, outliers)
    with joined(place):
        trainer = run.trainer(Checkpoint(checkpoint_path, _identity(run)))
        _run_epochs(trainer)
    if not place.leads:
        return
    say("Fitting the frozen network's heads")
    network = run.fit_frozen(trainer)
    say("Exporting, tuning and calibrating")
    draft = export_draft(
        run, network, preprocessing, torchscript=call.torchscript, provenance=_provenance(call, run)
    )
    tuned = tune_graphs(run, draft, policy)
    if tuned["float32"].tuning.sources.ood is None:
        warn("These methods give no out-of-distribution gate. Add mahalanobis to --methods.")
    bundle = certify_draft(draft, tuned, splits.calibration, policy=policy, seed=call.seed)
    finish(
        bundle,
        call.out,
        data=data,
        parts=parts,
        seed=call.seed,
        overwrite=call.overwrite,
        on_written=checkpoint_path.unlink,
    )


def prepare_destination(call: "Train", checkpoint: Path) -> None:
    check_destination(call.out, overwrite=call.overwrite)
    if checkpoint.exists() and not call.resume:
        raise UsageError(
            f"An unfinished run left {checkpoint}. Add --resume, or delete it to start again."
        )
    if call.resume and not checkpoint.exists():
        say("There is no finished epoch to resume from. Starting at the first.")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)


def _read_examples(call: "Train") -> list[Example]:
    columns = Columns(path=call.path_column, label=call.label_column, group=call.group_column)
    examples = read_dataset(call.data, columns=columns)
    excluded = named_classes(call.exclude, class_names(examples), option="--exclude")
    examples = [example for example in examples if example.label not in excluded]
    if len(left := class_names(examples)) < 2:
        raise DatasetError(f"Training needs at least two classes, and has {list(left)}.")
    return examples


def _recipe(call: "Train", examples: Sequence[Example]) -> Recipe:
    methods = resolve_methods(listed(call.methods))
    size = default_size(call.backbone)
    if call.backbone == SMALL and isinstance(first := examples[0].source, np.ndarray):
        size = min(size, len(first))  # enlarging small arrays would add nothing
    return Recipe(
        methods=methods,
        options=parse_options(call.settings or (), methods),
        backbone=call.backbone,
        size=call.size or size,
        epochs=call.epochs,
        augment=call.augment,
        seed=call.seed,
    )


def parse_window(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = 0
    if not -np.inf < low < high < np.inf:
        raise UsageError(f"--window takes two rising numbers, such as 0,4095; got {text!r}.")
    return low, high


def _read_outliers(
    call: "Train", data: LabelledImages, preprocessing: Preprocessing, cache_dir: Path | None
) -> LabelledImages | None:
    if call.outliers is None:
        return None
    found = read_unlabelled(call.outliers)
    shuffled = [found[i] for i in np.random.default_rng(call.seed).permutation(len(found))]
    outliers = load_labelled(shuffled, [UNLABELLED], preprocessing, cache_dir=cache_dir)
    if len(outliers) < _MIN_OUTLIERS:
        raise DatasetError(f"--outliers needs {_MIN_OUTLIERS} images or more, not {len(outliers)}.")
    refuse_known_outliers(outliers, data)
    return outliers


def _show_splits(splits: Splits) -> None:
    classes = splits.train.classes
    counts = [np.bincount(getattr(splits, n).labels, minlength=len(classes)) for n in SPLITS]
    if absent := [name for name, count in zip(classes, counts[0], strict=True) if not count]:
        raise DatasetError(
            f"No image of {', '.join(absent)} is left to train on. Add some, or use --exclude."
        )
    rows = [*zip(classes, *counts, strict=True), ("(all)", *map(np.sum, counts))]
    show_heading("Images in each split")
    show_table(["Class", *SPLITS], [[name, *(f"{n:,}" for n in row)] for name, *row in rows])


def _run_epochs(trainer: Trainer) -> None:
    epochs, steps = trainer.recipe.epochs, trainer.steps_per_epoch

    def report(epoch: int, means: dict[str, float]) -> None:
        terms = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
        say(f"Epoch {epoch}/{epochs}: {terms}")

    show_heading(f"Training on {trainer.place.device.type}")
    if trainer.epochs_done:
        say(f"Resuming after epoch {trainer.epochs_done}.")
    with progress("Training", epochs * steps, done=trainer.epochs_done * steps) as advance:
        trainer.run(on_step=advance, on_epoch=report)


def _identity(run: Run) -> dict[str, str]:
    data = hashlib.sha256()
    for part in (run.splits.train, run.splits.tune):
        data.update(b"".join(part.digests) + part.labels.tobytes())
    if run.outliers is not None:
        data.update(b"".join(run.outliers.digests))
    return {name: repr(value) for name, value in asdict(run.recipe).items()} | {
        "data or splits": data.hexdigest()
    }


def _provenance(call: "Train", run: Run) -> dict[str, JsonValue]:
    recipe = run.recipe
    settings: dict[str, JsonValue] = {
        "backbone": recipe.backbone,
        "epochs": recipe.epochs,
        "augment": recipe.augment,
        "seed": recipe.seed,
        "device": run.place.device.type,
    }
    settings |= {f"{m}.{k}": str(v) for m, each in recipe.options.items() for k, v in each.items()}
    if call.long_tail > 1:
        settings["long tail"] = call.long_tail
    provenance: dict[str, JsonValue] = {
        "training": settings,
        "splits": {name: len(getattr(run.splits, name)) for name in SPLITS},
        "outliers": "synthetic" if run.outliers is None else f"{len(run.outliers):,} given images",
    }
    if call.about:
        provenance["about"] = call.about.read_text(encoding="utf-8-sig", errors="replace")
    return provenance

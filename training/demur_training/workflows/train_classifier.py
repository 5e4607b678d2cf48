"""The steps of training a classifier."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from demur.certify.assembly import certify_draft
from demur.certify.guards import refuse_known_outliers
from demur.certify.split_choice import Shares, choose_split
from demur.datasets import class_names, with_other
from demur.datasets.exports import is_selected
from demur.datasets.loading import UNLABELLED, load_images, read_unlabelled
from demur.datasets.splits import Splits
from demur.datasets.unlabelled import refuse_doubtful
from demur.encoders.cache import default_cache
from demur.evaluation.metrics import accuracy, balanced_accuracy
from demur.progress import Progress
from demur.reporting import summaries
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Policy, Preprocessing
from demur.text import counted
from demur.workflows.arguments import OneOrMorePaths
from demur.workflows.policy import check_joined_series
from demur.workflows.publishing import BuildResult, publish, show_within_reach
from demur.workflows.reading import read_with_policy
from demur.wrapping.beside import warn_of_licence
from demur_training import advice
from demur_training.job import TrainingJob
from demur_training.loop.checkpoint import Checkpoint
from demur_training.loop.depth_choice import choose_depth_and_pooling
from demur_training.loop.processes import joined
from demur_training.loop.run import Run
from demur_training.methods.options import parse_options, resolve_methods
from demur_training.model.backbone_names import resolve_backbone, usual_side
from demur_training.model.pretrained import load_pretrained
from demur_training.recipe import SMALL, Recipe
from demur_training.splits import draw_splits, flag_for, unused, wider_shares
from demur_training.workflows.draft import export_draft, tune_graphs
from demur_training.workflows.options import BackboneOptions, ClassifierOptions

_MIN_OUTLIERS = 10
_SMALL_SIDE = 56


def train_classifier(
    job: TrainingJob, data_path: OneOrMorePaths, options: ClassifierOptions
) -> BuildResult:
    progress, dry_run, tune_only = job.progress, options["dry_run"], options["tune_only"]
    _check_backbone(options, processes=job.worker.processes)
    weights = Path(options["weights"]) if options["weights"] else None
    name, weights = resolve_backbone(options["backbone"], weights)
    options = {**options, "backbone": name, "weights": weights}
    side = _SMALL_SIDE if name == SMALL else usual_side(name, weights)
    if not dry_run:
        job.prepare_destination(may_restart=tune_only and job.overwrite)
    examples, classes, policy = read_with_policy(
        data_path,
        options,
        progress,
        choose_classes=partial(_fit_to_learn, grades=options["grades"] or ()),
        parts=("train", "val"),
        exclude=options["exclude"] or (),
    )
    if all(is_selected(each.name) for each in examples):
        raise DatasetError(
            "These are all referred cases, which can train a model but cannot tune or certify it. "
            "Name a random sample too, such as the first data set: demur train DATA EXPORT."
        )
    if options["backbone"] == SMALL and isinstance(first := examples[0].image, np.ndarray):
        side = min(side, len(first))  # Enlarging small arrays would add nothing.
    height, width = job.shape or (side, side)
    recipe, long_tail = _recipe(job, options, (height, width)), options["long_tail"]
    preprocessing = Preprocessing.for_shape(recipe.shape, fit=options["fit"], window=job.window)
    # Before the images, so that a wrong name, size or file is found at once.
    backbone = load_pretrained(recipe) if recipe.pretrained and not dry_run else None
    warn_of_licence(backbone.origin if backbone else {}, progress)
    cache_dir = None if dry_run else job.checkpoint.parent
    labelled = with_other(classes) if class_names(examples) != classes else classes
    data = load_images(examples, labelled, preprocessing, progress, cache_dir=cache_dir)
    check_joined_series(policy, examples, data, progress)
    draw = partial(draw_splits, data, seed=job.seed, long_tail=long_tail, classes=classes)
    splits = _choose_split(job, policy, draw)
    foreign = None
    if options["outliers"]:
        found = read_unlabelled(options["outliers"])
        found = [found[i] for i in np.random.default_rng(job.seed).permutation(len(found))]
        foreign = load_images(found, UNLABELLED, preprocessing, progress, cache_dir=cache_dir)
        if (count := len(foreign)) < _MIN_OUTLIERS:
            raise DatasetError(f"--outliers needs {_MIN_OUTLIERS} images or more, not {count}.")
        refuse_known_outliers(foreign, data)
    _show_splits(splits, progress)
    show_within_reach(policy, splits.calibration, progress)
    too_few = advice.too_few_labels(policy, splits, job.shares, seed=job.seed)
    for warning in filter(None, [advice.small_classes(splits), too_few]):
        progress.warn(warning)
    stopped = BuildResult(splits=splits.sizes, warnings=progress.warnings)
    if dry_run:
        return stopped
    if too_few and not (tune_only or job.resume) and job.worker.processes == 1:
        progress.confirm("Train all the same?")

    def report(epoch: int, means: dict[str, float]) -> None:
        terms = ", ".join(f"{name} {value:.3g}" for name, value in means.items() if "." not in name)
        progress.note(f"Epoch {epoch}/{job.epochs}: {terms}")

    cache = Path(options["cache"] or default_cache())
    run = Run(recipe, splits, job.worker, foreign, backbone, cache, progress)
    checkpoint = Checkpoint(job.checkpoint, _identity(run))
    if backbone:
        depth, pooling = checkpoint.stored_choice() or choose_depth_and_pooling(run, backbone)
        backbone = backbone.cut(depth, pooling)
        depth = backbone.depths[-1]
        checkpoint = replace(checkpoint, choice=(depth, pooling))
        recipe = replace(recipe, depth=depth, pooling=pooling)
        run = replace(run, recipe=recipe, pretrained=backbone)
    with joined(job.worker):
        trainer = run.trainer(checkpoint)
        with job.training(trainer.steps_per_epoch, epochs_done=trainer.epochs_done) as advance:
            trainer.run(on_step=advance, on_epoch=report)
    if not job.worker.leads:
        return stopped
    network = run.fit_frozen(trainer)
    progress.note("Exporting")
    provenance = _provenance(job, run, long_tail)
    if backbone:
        provenance["weights"] = {**backbone.origin}
    draft = export_draft(
        run, network, preprocessing, torchscript=job.torchscript, provenance=provenance
    )
    tuned = tune_graphs(run, draft, policy)
    guesses, labels = tuned["float32"].table.evidence.guess, splits.tune.labels
    figures = {m.__name__: m(guesses, labels) for m in (accuracy, balanced_accuracy)}
    if hint := advice.weak_network(recipe, figures):
        progress.note(hint)
    if tune_only:
        progress.note(
            f"Stopped before calibration. To certify this network, which {job.checkpoint} holds, "
            "repeat the command with --resume in place of --tune-only. To try another, add "
            "--overwrite."
        )
        summary = [summaries.tuned(tuned["float32"].tuning, figures, images=len(labels))]
        return replace(stopped, tune=figures, summary=summary)
    progress.note("Calibrating")
    bundle = certify_draft(
        draft, tuned, splits.calibration, policy=policy, seed=job.seed, progress=progress
    )
    result = publish(
        bundle,
        splits,
        job.out,
        seed=job.seed,
        overwrite=job.overwrite,
        progress=progress,
        cached=draft.cached,
    )
    job.checkpoint.unlink()
    return result


def _check_backbone(options: BackboneOptions, *, processes: int) -> None:
    freeze, last_blocks = options["freeze"], options["last_blocks"]
    cut = options["depth"] or options["pooling"]
    if options["backbone"] == SMALL and (options["weights"] or freeze or cut or last_blocks):
        raise UsageError(
            "--weights, --freeze, --depth, --pooling and --last-blocks need a pretrained "
            "backbone, such as --backbone dinov2-small."
        )
    if freeze and (last_blocks or processes > 1):
        raise UsageError("--freeze trains no block, so it takes no --last-blocks, and no torchrun.")
    if options["cache"] and not freeze:
        raise UsageError("--cache holds a frozen backbone's features. Add --freeze.")


def _fit_to_learn(classes: Sequence[str], *, grades: Sequence[str]) -> Sequence[str]:
    if len(classes) < 2:
        raise DatasetError(f"Training needs at least two classes, and has {list(classes)}.")
    if not grades:  # Whoever lists -1 among the grades means it.
        refuse_doubtful(classes)
    return classes


def _recipe(job: TrainingJob, options: ClassifierOptions, shape: tuple[int, int]) -> Recipe:
    methods = resolve_methods(options["methods"] or ())
    return Recipe(
        methods=methods,
        options=parse_options(options["set"] or (), methods),
        backbone=options["backbone"],
        shape=shape,
        weights=Path(options["weights"]) if options["weights"] else None,
        freeze=options["freeze"],
        depth=options["depth"],
        pooling=options["pooling"],
        last_blocks=options["last_blocks"],
        learning_rate=options["learning_rate"],
        epochs=job.epochs,
        augment=options["augment"],
        seed=job.seed,
    )


def _choose_split(job: TrainingJob, policy: Policy, draw: Callable[[Shares], Splits]) -> Splits:
    wider = wider_shares(job.shares) if job.may_change_shares else []
    shares, splits = choose_split(policy, [job.shares, *wider], draw)
    if shares != job.shares:
        job.progress.note(f"Using {flag_for(shares)}, since the usual split calibrates on too few.")
    if referred := sum(map(is_selected, splits.train.names)):
        job.progress.note(f"The train split alone takes the {counted(referred, 'review case')}.")
    for what, count in unused(splits).items():
        job.progress.note(f"Left out {count:,} {what}.")
        job.progress.leave_out(what, count)
    return splits


def _show_splits(splits: Splits, progress: Progress) -> None:
    classes, labels = splits.data.classes, splits.data.labels
    counts = [
        np.bincount(labels[each], minlength=len(classes)) for each in splits.positions.values()
    ]
    rows = [*zip(classes, *counts, strict=True), ("(all)", *splits.sizes.values())]
    cells = [[name, *(f"{n:,}" for n in row)] for name, *row in rows]
    progress.table("Images in each split", ["Class", *splits.positions], cells)


def _identity(run: Run) -> dict[str, str]:
    data = hashlib.sha256()
    for part in (run.splits.train, run.splits.tune):
        data.update(b"".join(part.digests) + part.labels.tobytes())
    if run.outliers is not None:
        data.update(b"".join(run.outliers.digests))
    settings = {name: repr(value) for name, value in asdict(run.recipe).items()}
    return settings | {"data or splits": data.hexdigest()}


def _provenance(job: TrainingJob, run: Run, long_tail: float) -> dict[str, JsonValue]:
    recipe = run.recipe
    settings = {name: getattr(recipe, name) for name in ("backbone", "epochs", "augment", "seed")}
    settings |= {f"{m}.{k}": str(v) for m, each in recipe.options.items() for k, v in each.items()}
    names = ("freeze", "depth", "pooling", "last_blocks", "learning_rate")
    optional = {name: getattr(recipe, name) for name in names}
    settings |= {name.replace("_", " "): value for name, value in optional.items() if value}
    if long_tail > 1:
        settings["long tail"] = long_tail
    outliers = "synthetic" if run.outliers is None else f"{len(run.outliers):,} given images"
    counts = np.bincount(run.splits.train.labels).tolist()
    return job.provenance(settings, run.splits.sizes) | {
        "outliers": outliers,
        "class_counts": counts,
    }

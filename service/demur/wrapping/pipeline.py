"""From a model and labelled images that are new to it, to a certified bundle."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from pydantic import JsonValue

from demur.bundle.contents import Bundle
from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.heads.builder import Builder
from demur.heads.mahalanobis import fit_mahalanobis
from demur.heads.posterior import SAMPLES, Readings, fit_posterior
from demur.heads.quality import add_mean_colour, fit_quality
from demur.progress import Progress, WarningRecorder
from demur.reporting.bundle_tables import NEW_DATA
from demur.runtimes import open_runtime
from demur.schema.manifest import Policy, Preprocessing
from demur.wrapping.source import LogitsGraph, ModelDescription
from demur.wrapping.taps import TAP, TappedGraph, read_taps, tap

# More images would not move a small head, and time stays bounded.
_MAX_FIT_IMAGES = 8000


def draft_of(
    base: LogitsGraph,
    declared: ModelDescription,
    preprocessing: Preprocessing,
    splits: Splits,
    *,
    seed: int,
) -> Draft:
    """Fit every head that the model's features allow."""
    rng = np.random.default_rng(seed)
    plugin, tune = (each.without_other(declared.classes) for each in (splits.plugin, splits.tune))
    data = plugin.subset(rng.permutation(len(plugin))[:_MAX_FIT_IMAGES])
    tapped = tap(base, data.pixels(slice(5)))
    methods = [*base.methods, *_add_heads(tapped, data, tune, rng)]
    return Draft(
        classes=declared.classes,
        preprocessing=preprocessing,
        methods=["softmax", *methods],
        graphs={"float32": tapped.model.SerializeToString()},
        seen=Seen.nothing().including(splits.fitted_on),
        provenance=_provenance(declared, splits, seed)
        | {"notes": [NEW_DATA, *base.notes], "wrapped": True},
        # The model's own prediction is served, and its confidence does not pass for an OOD score.
        contenders={"probabilities": ["softmax"], "ood": methods},
    )


def certify(
    draft: Draft, splits: Splits, *, policy: Policy, seed: int, progress: Progress
) -> Bundle:
    """The card repeats any warning that a gate is blind."""
    progress = WarningRecorder(progress)
    outliers = synthetic_outliers(splits.tune.without_other(draft.classes), seed=seed)
    tuned = tune_draft(draft, splits.tune, outliers=outliers, policy=policy, progress=progress)
    notes = [*cast("list[str]", draft.provenance["notes"]), *progress.warnings]
    draft = replace(draft, provenance={**draft.provenance, "notes": [*notes]})
    return certify_draft(
        draft, tuned, splits.calibration, policy=policy, seed=seed, progress=progress
    )


def _add_heads(
    tapped: TappedGraph, data: LabelledImages, tune: LabelledImages, rng: np.random.Generator
) -> list[str]:
    """Put the heads' outputs in the place of the taps, and return their methods."""
    if not (taps := tapped.taps):
        return []
    build, classes = Builder(tapped.model, "heads"), len(data.classes)
    build.output(colour := f"{TAP}colour", add_mean_colour(build), [3])
    runtime = open_runtime(tapped.model.SerializeToString(), device="cpu")
    read = partial(read_taps, runtime, [*taps, colour])
    *layers, colours, logits = read_taps(runtime, [*taps, colour, "logits"], data.batches())
    ends = fit_mahalanobis(layers, data.labels)
    distances = [distance.add_to(build, taps[end]) for end, distance in ends.items()]
    build.output("mahalanobis", build.op("Sum", *distances), [])

    measured = open_runtime(tapped.model.SerializeToString(), device="cpu")
    held_out = read_taps(measured, [taps[-1], "logits", "mahalanobis"], tune.batches())
    posterior = fit_posterior(layers[-1], logits, Readings(tune.labels, *held_out), rng=rng)
    samples = posterior.add_to(build, taps[-1], logits="logits", distance="mahalanobis")
    build.output("dropout_logits", samples, [SAMPLES, classes])
    for each in [each for each in build.graph.output if each.name.startswith(TAP)]:
        build.graph.output.remove(each)
    if len(taps) == 1:  # Blur and noise show in early layers. The last has learnt to ignore them.
        return ["dropout", "mahalanobis"]
    known = np.hstack([*layers, colours])
    quality = fit_quality(
        data, known, lambda batches: np.hstack(read(batches)), max_copies=2000, rng=rng
    )
    summary = build.op("Concat", *taps, colour, axis=1)
    build.output("quality_logits", quality.add_to(build, summary), [3])
    return ["dropout", "mahalanobis", "quality"]


def _provenance(declared: ModelDescription, splits: Splits, seed: int) -> dict[str, JsonValue]:
    form = declared.form
    return {
        "training": {
            "weights": "wrapped as they were",
            "input": f"--layout {form.layout} {form.flags()}",
            "output": declared.output,
            "seed": seed,
        },
        "splits": {**splits.sizes},
        "outliers": "synthetic",
    }

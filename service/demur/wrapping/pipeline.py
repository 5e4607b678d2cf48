"""From a model and labelled images that are new to it, to a certified bundle."""

from dataclasses import replace
from typing import cast

from pydantic import JsonValue

from demur.bundle.contents import Bundle
from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.draft import Draft
from demur.datasets.splits import Splits
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.heads.fitting import fit_heads
from demur.progress import SILENT, Progress, WarningRecorder
from demur.reporting.bundle_tables import NEW_DATA
from demur.schema.manifest import Policy
from demur.wrapping.beside import Origin
from demur.wrapping.wrapped_model import ModelDescription, WrappedModel


def draft_of(
    model: WrappedModel,
    declared: ModelDescription,
    splits: Splits,
    *,
    origin: Origin,
    seed: int,
    progress: Progress = SILENT,
) -> Draft:
    """Fit every head that the model's features allow."""
    plugin, tune = (each.without_other(declared.classes) for each in (splits.plugin, splits.tune))
    encoder = model.encoder(plugin, seed=seed, progress=progress)
    for note in model.notes:
        progress.note(note)
    finished = fit_heads(encoder, plugin, tune, seed=seed, progress=progress)
    methods = [*encoder.methods, *finished.fitted]
    return Draft(
        classes=declared.classes,
        preprocessing=declared.preprocessing,
        methods=["softmax", *methods],
        graphs=finished.graphs,
        seen=Seen.nothing().including(splits.fitted_on),
        provenance=_provenance(declared, splits, seed)
        | {"notes": [NEW_DATA, *model.notes], "wrapped": True, "weights": {**origin}},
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


def _provenance(declared: ModelDescription, splits: Splits, seed: int) -> dict[str, JsonValue]:
    return {
        "training": {
            "weights": "wrapped as they were",
            "input": declared.flags(),
            "output": declared.output,
            "seed": seed,
        },
        "splits": {**splits.sizes},
        "outliers": "synthetic",
    }

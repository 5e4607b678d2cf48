"""Certifies a stored model again on new data. None of its old certificates is kept."""

from dataclasses import replace

import numpy as np

from demur.bundle.contents import Bundle
from demur.bundle.seen import Seen
from demur.certify.assembly import certify_draft, tune_draft
from demur.certify.calibration import Tuned
from demur.certify.draft import Draft
from demur.certify.tuning import CRITERIA, Contenders, guess_contest
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits, split_by_group
from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
from demur.policy.gates import tuned_critical_gate
from demur.policy.labels import candidate_thresholds
from demur.policy.scored import ScoreTable
from demur.progress import SILENT, Progress, WarningRecorder
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import Policy, Precision, Scale, Tuning
from demur.scores.combine import CRITICAL_PROBABILITY, critical_probability
from demur.scores.grades import WITHIN, best_guess, probability_within
from demur.scores.sync import smp

_RETUNE_SHARES = {"tune": 30, "calibration": 70}


def recalibrate(
    bundle: Bundle, data: LabelledImages, *, policy: Policy, seed: int, progress: Progress = SILENT
) -> Bundle:
    """Keep the sources, gates and candidates, and certify on all of `data`."""
    draft = _draft(bundle, Seen.of(bundle), splits={"calibration": len(data)})
    tuned = {name: _kept_tuning(bundle, name, policy, draft.allowed) for name in draft.graphs}
    return certify_draft(draft, tuned, data, policy=policy, seed=seed, progress=progress)


def split(data: LabelledImages, *, retune: bool, seed: int) -> Splits:
    if not retune:
        return Splits(data, {"calibration": np.arange(len(data))})
    labels = [data.classes[label] for label in data.labels]
    parts = split_by_group(data.units, labels, shares=_RETUNE_SHARES, seed=seed)
    if not all(len(rows) for rows in parts.values()):
        raise DatasetError(
            f"Too few {data.unit}s to both tune and calibrate. Add more, or drop --retune."
        )
    return Splits(data, parts)


def retune(
    bundle: Bundle,
    splits: Splits,
    *,
    outliers: LabelledImages | None,
    policy: Policy,
    seed: int,
    progress: Progress = SILENT,
) -> Bundle:
    """Make every choice again on the tune split, then certify."""
    tune = splits.tune
    seen = Seen.of(bundle).including(tune)
    if not len(familiar := tune.without_other(bundle.manifest.classes)):
        raise DatasetError("Every image to tune on is labelled other. Add some, or drop --retune.")
    if outliers is None:
        foreign, kind = synthetic_outliers(familiar, seed=seed), "synthetic"
    else:
        foreign, kind = {"given": outliers.store}, f"{len(outliers):,} real"
        seen = seen.including(outliers)
    draft, progress = _draft(bundle, seen, splits=splits.sizes), WarningRecorder(progress)
    tuned = tune_draft(draft, tune, outliers=foreign, policy=policy, progress=progress)
    done = f"Sources, gates and thresholds were tuned again, with {kind} outliers."
    # The card repeats any warning that a gate is blind.
    remark = " ".join([done, *progress.warnings])
    draft = replace(draft, provenance={**draft.provenance, "retuned": remark})
    data = splits.calibration
    return certify_draft(draft, tuned, data, policy=policy, seed=seed, progress=progress)


def _draft(bundle: Bundle, seen: Seen, *, splits: dict[str, int]) -> Draft:
    manifest = bundle.manifest
    earlier = manifest.provenance.get("splits")
    contest = manifest.graphs["float32"].tuning.contest
    return Draft(
        classes=manifest.classes,
        preprocessing=manifest.preprocessing,
        methods=manifest.methods,
        graphs={name: bundle.files[graph.file] for name, graph in manifest.graphs.items()},
        seen=seen,
        torchscript=bundle.files[manifest.torchscript] if manifest.torchscript else None,
        provenance={
            **manifest.provenance,
            "recalibrated": "The model was certified again on new data, and nothing of its "
            "earlier certificates was kept.",
            "splits": {**(earlier if isinstance(earlier, dict) else {}), **splits},
        },
        # A wrapped model must go on serving its own prediction.
        contenders={field: contest.get(field, ()) for field in ("probabilities", "ood")},
    )


def _kept_tuning(
    bundle: Bundle, precision: Precision, policy: Policy, allowed: Contenders
) -> Tuned:
    """The stored choices, with the critical gate refitted to `policy`, or else dropped."""
    manifest = bundle.manifest
    tuning, table = manifest.graphs[precision].tuning, bundle.scores(precision, "tune")
    if (scale := policy.scale(manifest.classes)) != tuning.scale:
        tuning, table = _regraded(tuning, table, scale, allowed)
    sources, contest = tuning.sources, dict(tuning.contest)
    critical = policy.critical_mask(manifest.classes)
    if policy.critical != manifest.policy.critical:
        contest.pop("deferral", None)
        scores = None
        if policy.critical and table.probabilities is not None:
            scores = critical_probability(table.probabilities, critical)
        name = None if scores is None else CRITICAL_PROBABILITY
        sources = sources.model_copy(update={"deferral": name})
        table = replace(table, evidence=replace(table.evidence, deferral=scores))
    if policy.strata != manifest.policy.strata:
        table = replace(table, sites=None)
    gate = tuned_critical_gate(table.evidence, table.labels, critical, policy.critical_risk)
    gates = tuning.gates.model_copy(update={"critical": gate})
    changes = {"sources": sources, "gates": gates, "contest": contest}
    return Tuned(tuning.model_copy(update=changes), table, is_new=False)


def _regraded(
    tuning: Tuning, table: ScoreTable, scale: Scale | None, allowed: Contenders
) -> tuple[Tuning, ScoreTable]:
    """Choose the guess and the selection score again, if what counts as an error has changed."""
    tuning = tuning.model_copy(update={"scale": scale})
    if not (scale and scale.within) and tuning.sources.selection != WITHIN:
        return tuning, table
    if table.probabilities is None:
        raise UsageError(
            "This bundle lacks the tune probabilities that --within needs. Add --retune."
        )
    probabilities = table.probabilities.astype(float)
    contest = {k: v for k, v in tuning.contest.items() if k not in ("guess", "selection")}
    if scale and scale.within:
        contest["guess"] = guess_contest(probabilities, table.labels, scale, allowed)
        chosen = {"guess": CRITERIA["guess"].winner(contest["guess"]), "selection": WITHIN}
        guess = best_guess(probabilities, chosen["guess"], scale)
        selection = probability_within(probabilities, guess, scale)
    else:
        chosen = {"guess": None, "selection": "smp"}
        guess, selection = probabilities.argmax(axis=1), smp(probabilities.max(axis=1))
    changes = {
        "sources": tuning.sources.model_copy(update=chosen),
        "candidates": candidate_thresholds(selection),
        "contest": contest,
    }
    evidence = replace(table.evidence, guess=guess, selection=selection)
    return tuning.model_copy(update=changes), replace(table, evidence=evidence)

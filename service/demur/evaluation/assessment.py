"""Compute an evaluation's figures from a model's run, and compare two runs."""

from collections.abc import Mapping, Sequence
from typing import get_args

import numpy as np

from demur.claims.binomial import p_value
from demur.evaluation import intervals, metrics, results
from demur.evaluation.class_mix import complete_mix, per_case
from demur.evaluation.concerns import Objection, objections
from demur.evaluation.grades import agreement
from demur.evaluation.model_run import ModelRun
from demur.evaluation.served import served
from demur.evaluation.sign_off import sign_off, warnings
from demur.policy.decision import REASONS
from demur.schema.answer import Action
from demur.schema.arrays import Floats, Ints
from demur.scores.ranking import auroc, fpr95

_COVERAGES = np.arange(1, 101) / 100
_DEFERRAL_COVERAGE = np.array([0.8])


def findings(
    run: ModelRun,
    *,
    ood: Mapping[str, ModelRun],
    prevalence: Mapping[str, float] | None = None,
    against: results.Comparison | None = None,
    left_out: Mapping[str, int],
    cautions: Sequence[Objection] = (),
) -> results.Findings:
    """`cautions` are what the reading of the data showed."""
    found, site = assess(run, ood=ood), _at_class_mix(run, prevalence) if prevalence else None
    every = [*cautions, *objections(found, run, site)]
    return results.Findings(
        **dict(found),
        against=against,
        prevalence=site,
        left_out=dict(left_out),
        warnings=warnings(every),
        sign_off=sign_off(found, every),
    )


def assess(run: ModelRun, *, ood: Mapping[str, ModelRun]) -> results.Evaluation:
    """Measure a run. `ood` holds the same model's runs on foreign images, labels ignored."""
    info, known = run.classifier.info, run.known
    labels, guesses = run.labels[known], run.guesses[known]
    probabilities = np.pad(run.scored.probabilities[known], [(0, 0), (0, 1)])  # `other` has none.
    curve = metrics.risk_curve(-run.scored.evidence.selection, run.images.outcomes.wrong)
    points = zip(_COVERAGES, metrics.at_coverage(curve, _COVERAGES), strict=True)
    return results.Evaluation(
        **dict(served(run)),
        model=info.name,
        version=info.version,
        precision=info.precision,
        data=run.data,
        unit=run.unit,
        seen=run.seen,
        calibration_images=run.calibration_images,
        balanced_accuracy=metrics.balanced_accuracy(guesses, labels),
        estimates=_estimates(run),
        within=info.within,
        **agreement(run),
        ece=metrics.ece(probabilities, labels),
        brier=metrics.brier(probabilities, labels),
        aurc=metrics.aurc(curve),
        ausc=metrics.ausc(curve),
        risk_coverage=[results.CoveragePoint(coverage=c, risk=risk) for c, risk in points],
        prediction_sets=_sets(run, probabilities, labels),
        decisions=decision_mix(run),
        deferral=_deferrals(run),
        ood={name: _foreign(foreign, known=run) for name, foreign in ood.items()},
    )


def _at_class_mix(run: ModelRun, shares: Mapping[str, float]) -> results.AtClassMix:
    mix = complete_mix(shares, classes=run.classes, labels=run.labels)
    return results.AtClassMix(
        **dict(served(run, mix)),
        mix=dict(zip(run.classes, mix.tolist(), strict=True)),
        decisions=decision_mix(run, per_case(mix, run.labels)[run.labels]),
    )


def compare(new: ModelRun, old: ModelRun, *, old_figures: results.Evaluation) -> results.Comparison:
    """Count what changed between two models' runs on the same data."""
    # Paired by name, because another input size can make other images duplicates.
    _, here, there = np.intersect1d(new.names, old.names, return_indices=True)
    fixed, broken = old.wrong[there] & ~new.wrong[here], new.wrong[here] & ~old.wrong[there]
    gains, losses = (int(np.sum(each & new.independent[here])) for each in (fixed, broken))
    accepts, accepted = new.verdicts.accepted[here], old.verdicts.accepted[there]
    # By name, because the two may order their classes differently.
    says, said = (np.asarray(run.classifier.info.classes)[run.guesses] for run in (new, old))
    return results.Comparison(
        old=old_figures,
        images=len(here),
        fixed=int(fixed.sum()),
        broken=int(broken.sum()),
        p_value=min(1.0, 2 * p_value(errors=min(gains, losses), units=gains + losses, risk=0.5)),
        newly_accepted=int(np.sum(accepts & ~accepted)),
        newly_withheld=int(np.sum(accepted & ~accepts)),
        relabelled=int(np.sum(accepts & accepted & (says[here] != said[there]))),
    )


def _estimates(run: ModelRun) -> dict[str, results.Estimate]:
    known, manifest = run.known, run.classifier.bundle.manifest
    labels, groups, right = run.labels[known], run.groups[known], ~run.wrong[known]
    found = {
        "accuracy": intervals.share(right, np.ones(len(right)), groups),
        "balanced_accuracy": intervals.mean_recall(right, labels, groups),
    }
    if trained := manifest.provenance.get("class_counts"):
        priors = np.array(trained).clip(min=1)
        right = (run.scored.probabilities[known] / priors).argmax(axis=1) == labels
        found["equal_priors"] = intervals.mean_recall(right, labels, groups)
    truly = run.critical[run.labels]
    found["critical_auroc"] = intervals.auroc(run.images.critical_scores, truly, run.groups)
    return {name: each for name, each in found.items() if each}


def decision_mix(run: ModelRun, weights: Floats | None = None) -> results.DecisionMix:
    actions = np.array([action for action, _ in run.verdicts.explained()])
    reasons = np.average(run.verdicts.reasons, axis=0, weights=weights)
    return results.DecisionMix(
        actions={each: np.average(actions == each, weights=weights) for each in get_args(Action)},
        reasons=dict(zip(REASONS, reasons.tolist(), strict=True)),
    )


def _sets(run: ModelRun, probabilities: Floats, labels: Ints) -> results.SetResult:
    calibration = run.classifier.graph.calibration
    # As in an Answer, the best guess is always in the set.
    floor = np.minimum(calibration.set_threshold, run.confidence[run.known, None])
    members = probabilities >= floor
    members[:, -1] = False
    return results.SetResult(
        level=calibration.set_level,
        coverage=float(members[np.arange(len(members)), labels].mean()),
        mean_size=float(members.sum(axis=1).mean()),
    )


def missed_by_score(run: ModelRun) -> dict[str, Floats]:
    """Each score's critical-miss curve. Empty without critical images, or without safe guesses."""
    truly, safe = run.critical[run.labels], ~run.critical[run.guesses]
    if not truly.any() or not safe.any():
        return {}
    scores = run.scored.deferrals | {"selection": -run.scored.evidence.selection}
    found = {n: metrics.critical_miss_curve(s, truly=truly, safe=safe) for n, s in scores.items()}
    # On average, random deferral removes misses in proportion.
    return found | {"random": found["selection"][-1] * np.arange(1, safe.sum() + 1) / safe.sum()}


def _deferrals(run: ModelRun) -> dict[str, results.DeferralResult]:
    return {
        name: results.DeferralResult(
            ausc=metrics.ausc(curve),
            miss_rate_at_80=metrics.at_coverage(curve, _DEFERRAL_COVERAGE).item(),
        )
        for name, curve in missed_by_score(run).items()
    }


def _foreign(run: ModelRun, *, known: ModelRun) -> results.OodResult:
    def separation(familiar: Floats, foreign: Floats) -> results.Separation:
        sets = {"negatives": familiar, "positives": foreign}
        return results.Separation(auroc=auroc(**sets), fpr95=fpr95(**sets))

    scores, familiar = run.scored.ood_scores, known.scored.ood_scores
    ours, theirs = known.scored.evidence.ood, run.scored.evidence.ood
    # Foreign images name no site, and might come from any.
    anywhere = [run.at_site(site) for site in run.policy.sites] or [run]
    cleared = max(float(each.images.outcomes.cleared.mean()) for each in anywhere)
    return results.OodResult(
        images=len(run.labels),
        seen=run.seen,
        served=None if ours is None or theirs is None else separation(ours, theirs),
        by_method={name: separation(familiar[name], scores[name]) for name in scores},
        decisions=max(map(decision_mix, anywhere), key=lambda mix: mix.actions["accept"]),
        cleared=cleared if run.images.triage else None,
    )

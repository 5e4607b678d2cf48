"""Compute an evaluation's figures from a model's run, and compare two runs."""

from collections.abc import Mapping
from typing import get_args

import numpy as np

from demur.evaluation import intervals, metrics, results
from demur.evaluation.concerns import concerns
from demur.evaluation.model_run import ModelRun
from demur.evaluation.rates import rate, rates, verdict
from demur.evaluation.subgroups import subgroups
from demur.policy.binomial import p_value
from demur.policy.decision import REASONS
from demur.schema.answer import Action
from demur.schema.arrays import Floats
from demur.schema.manifest import Certificate
from demur.scores.ranking import auroc, fpr95

_COVERAGES = np.arange(1, 101) / 100
_DEFERRAL_COVERAGE = np.array([0.8])


def assess(run: ModelRun, *, ood: Mapping[str, ModelRun]) -> results.Evaluation:
    """Measure a run. `ood` holds the same model's runs on foreign images, labels ignored."""
    info, labels, probabilities = run.classifier.info, run.labels, run.scored.probabilities
    certificate = run.certificate
    curve = metrics.risk_curve(-run.scored.evidence.selection, run.wrong)
    points = zip(_COVERAGES, metrics.at_coverage(curve, _COVERAGES), strict=True)
    found = results.Evaluation(
        model=info.name,
        version=info.version,
        precision=info.precision,
        data=run.data,
        images=len(labels),
        unit=run.unit,
        units=int(run.independent.sum()),
        seen=run.seen,
        calibration_images=run.calibration_images,
        risk=certificate.risk if certificate else None,
        critical_risk=certificate.critical_risk if certificate else None,
        accuracy=metrics.accuracy(run.guesses, labels),
        balanced_accuracy=metrics.balanced_accuracy(run.guesses, labels),
        estimates=_estimates(run),
        ece=metrics.ece(probabilities, labels),
        brier=metrics.brier(probabilities, labels),
        aurc=metrics.aurc(curve),
        ausc=metrics.ausc(curve),
        risk_coverage=[results.CoveragePoint(coverage=c, risk=risk) for c, risk in points],
        prediction_sets=_sets(run),
        certificates=[_at_risk(run, each) for each in info.certificates],
        decisions=decision_mix(run),
        classes=[_of_class(run, index) for index in range(len(info.classes))],
        deferral=_deferrals(run),
        ood={name: _foreign(foreign, known=run) for name, foreign in ood.items()},
        subgroups=subgroups(run),
        warnings=[],
    )
    return found.model_copy(update={"warnings": concerns(found, run)})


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


def _at_risk(run: ModelRun, certificate: Certificate) -> results.RiskResult:
    found = rates(run, run.bounds_under(certificate))
    return results.RiskResult(
        risk=certificate.risk,
        answered=float(run.verdicts_under(certificate).accepted.mean()),
        verdict=verdict(run, ((found[name], c.level) for name, c in certificate.bounds.items())),
        **results.by_bound(found),
    )


def _estimates(run: ModelRun) -> dict[str, results.Estimate]:
    labels, groups, probabilities = run.labels, run.groups, run.scored.probabilities
    critical, manifest = run.classifier.critical, run.classifier.bundle.manifest
    found = {
        "accuracy": intervals.mean_recall(~run.wrong, np.zeros_like(labels), groups),
        "balanced_accuracy": intervals.mean_recall(~run.wrong, labels, groups),
    }
    if isinstance(trained := manifest.provenance.get("class_counts"), dict):
        shares = np.array([trained[name] for name in manifest.classes])
        right = (probabilities / shares).argmax(axis=1) == labels
        found["equal_priors"] = intervals.mean_recall(right, labels, groups)
    if area := intervals.auroc(probabilities[:, critical].sum(axis=1), critical[labels], groups):
        found["critical_auroc"] = area
    return found


def decision_mix(run: ModelRun, weights: Floats | None = None) -> results.DecisionMix:
    actions = np.array([action for action, _ in run.verdicts.explained()])
    reasons = np.average(run.verdicts.reasons, axis=0, weights=weights)
    return results.DecisionMix(
        actions={each: np.average(actions == each, weights=weights) for each in get_args(Action)},
        reasons=dict(zip(REASONS, reasons.tolist(), strict=True)),
    )


def _of_class(run: ModelRun, index: int) -> results.ClassResult:
    members, accepted = run.labels == index, run.verdicts.accepted
    critical = run.classifier.critical
    return results.ClassResult(
        name=run.classifier.info.classes[index],
        critical=bool(critical[index]),
        images=int(members.sum()),
        recall=metrics.share(~run.wrong, among=members),
        answered=metrics.share(accepted, among=members),
        errors=rate(run, run.wrong, among=accepted & members),
        false_labels=rate(run, run.wrong, among=accepted & (run.guesses == index)),
        missed=int(np.sum(members & accepted & critical[index] & ~critical[run.guesses])),
    )


def _sets(run: ModelRun) -> results.SetResult:
    probabilities, calibration = run.scored.probabilities, run.classifier.graph.calibration
    # As in an Answer, the best guess is always in the set.
    floor = np.minimum(calibration.set_threshold, probabilities.max(axis=1, keepdims=True))
    members = probabilities >= floor
    return results.SetResult(
        level=calibration.set_level,
        coverage=float(members[np.arange(len(members)), run.labels].mean()),
        mean_size=float(members.sum(axis=1).mean()),
    )


def _deferrals(run: ModelRun) -> dict[str, results.DeferralResult]:
    labels, critical = run.labels, run.classifier.critical
    if not critical[labels].any():
        return {}

    def summary(misses: Floats, deferred: Floats) -> results.DeferralResult:
        return results.DeferralResult(
            ausc=metrics.ausc(misses),
            miss_rate_at_80=metrics.at_coverage(misses, _DEFERRAL_COVERAGE).item(),
            critical_deferred_at_80=metrics.at_coverage(deferred, _DEFERRAL_COVERAGE).item(),
        )

    scores = run.scored.deferrals | {"selection": -run.scored.evidence.selection}
    found = {
        name: summary(
            metrics.critical_miss_curve(s, guesses=run.guesses, labels=labels, critical=critical),
            metrics.critical_deferred_curve(s, labels=labels, critical=critical),
        )
        for name, s in scores.items()
    }
    # On average, random deferral leaves the miss rate as it is and defers all classes alike.
    miss_rate = np.mean(~critical[run.guesses[critical[labels]]])
    return found | {"random": summary(np.full(len(_COVERAGES), miss_rate), 1 - _COVERAGES)}


def _foreign(run: ModelRun, *, known: ModelRun) -> results.OodResult:
    by_method = {}
    for name, scores in run.scored.ood_scores.items():
        sets = {"negatives": known.scored.ood_scores[name], "positives": scores}
        by_method[name] = results.Separation(auroc=auroc(**sets), fpr95=fpr95(**sets))
    return results.OodResult(
        images=len(run.labels),
        seen=run.seen,
        served=by_method.get(run.classifier.info.sources.ood or ""),
        by_method=by_method,
        decisions=decision_mix(run),
    )

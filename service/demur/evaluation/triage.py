"""Triage as a screening test: its sensitivity, specificity, predictive values and ROC curve."""

from typing import get_args

import numpy as np

from demur.evaluation import intervals, results
from demur.evaluation.cases import Cases
from demur.evaluation.model_run import ModelRun
from demur.policy.series import rows_of_series
from demur.schema.answer import Call
from demur.schema.arrays import Bools, Floats, Ints

_ROC_STEPS = 50


def triage(run: ModelRun, *, series: bool = False) -> results.TriageResult | None:
    terms = run.series_terms if series else run.terms
    if not terms or not terms.triage or (series and not run.series):
        return None
    cases, scores = run.under(terms.triage, series=series), run.critical_score
    if series:
        scores = np.array(
            [scores[rows[: run.policy.series]].max() for rows in rows_of_series(run.groups)]
        )
    truly, groups = cases.outcomes.truly_critical, run.groups[cases.rows]
    fields = {
        "bounds": cases.rates(),
        "critical_calls": cases.outcomes.calls(truly),
        "safe_calls": cases.outcomes.calls(~truly),
        "auroc": intervals.auroc(scores, truly, groups),
        "roc": roc(scores, truly),
    }
    judged = cases.judge(terms.triage, run.policy.sites)
    return results.TriageResult.model_validate(dict(screening(cases, groups)) | fields | judged)


def screening(cases: Cases, groups: Ints, at_site: Floats | None = None) -> results.Screening:
    """The figures on these cases, or when each counts as much as its weight `at_site`."""
    weights = np.ones(len(groups)) if at_site is None else at_site

    def estimate(events: Bools, among: Bools) -> results.Estimate | None:
        return intervals.share(events, weights * among, groups)

    def predictive(truth: Bools, called: Bools) -> results.Estimate | None:
        right, wrong = estimate(called, truth), estimate(called, ~truth)
        if (found := estimate(truth, called)) and right and wrong and at_site is not None:
            return intervals.posterior(np.average(truth, weights=weights), right, wrong)
        return found

    outcomes = cases.outcomes
    cleared, urgent, truly = outcomes.cleared, outcomes.urgent, outcomes.truly_critical
    made = zip(get_args(Call), (cleared, ~cleared & ~urgent, urgent), strict=True)
    return results.Screening(
        prevalence=np.average(truly, weights=weights),
        calls={name: np.average(called, weights=weights) for name, called in made},
        shares=cases.shares(weights),
        sensitivity=estimate(~cleared, truly),
        specificity=estimate(cleared, ~truly),
        npv=predictive(~truly, cleared),
        urgent_sensitivity=estimate(urgent, truly),
        urgent_specificity=estimate(~urgent, ~truly),
        ppv=predictive(truly, urgent),
    )


def roc(scores: Floats, positive: Bools) -> list[results.RocPoint]:
    """Points of the curve, at most about a hundred, spread along both axes.

    >>> points = roc(np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True]))
    >>> [(each.specificity, each.sensitivity) for each in points]
    [(0.0, 1.0), (0.5, 1.0), (1.0, 0.5), (1.0, 0.0)]
    """
    if positive.all() or not positive.any():
        return []
    sides, steps = [np.sort(scores[each]) for each in (~positive, positive)], _ROC_STEPS + 1
    cuts = np.unique([np.quantile(s, np.linspace(0, 1, steps), method="lower") for s in sides])
    safe, critical = (side.searchsorted(np.append(cuts, np.inf)) / len(side) for side in sides)
    return [
        results.RocPoint(sensitivity=1 - missed, specificity=cleared)
        for missed, cleared in zip(critical.tolist(), safe.tolist(), strict=True)
    ]

"""Triage as a screening test: its sensitivity, specificity, predictive values and ROC curve."""

import numpy as np

from demur.evaluation import intervals, results
from demur.evaluation.cases import Cases
from demur.schema.arrays import Bools, Floats

_ROC_STEPS = 50


def screening(cases: Cases, figures: results.RuleFigures) -> results.TriageFigures:
    made, truly = cases.outcomes, cases.outcomes.truly_critical

    def estimate(events: Bools, among: Bools) -> results.Estimate | None:
        return intervals.share(events, cases.weights * among, cases.groups)

    def predictive(truth: Bools, called: Bools) -> results.Estimate | None:
        right, wrong = estimate(called, truth), estimate(called, ~truth)
        if (found := estimate(truth, called)) and right and wrong and cases.mix is not None:
            return intervals.posterior(cases.share(truth) or 0, right, wrong)
        return found

    as_found = cases.mix is None
    return results.TriageFigures(
        **dict(figures),
        prevalence=cases.share(truly) or 0,
        sensitivity=estimate(~made.cleared, truly),
        specificity=estimate(made.cleared, ~truly),
        npv=predictive(~truly, made.cleared),
        urgent_sensitivity=estimate(made.urgent, truly),
        urgent_specificity=estimate(~made.urgent, ~truly),
        ppv=predictive(truly, made.urgent),
        auroc=intervals.auroc(cases.critical_scores, truly, cases.groups) if as_found else None,
        roc=roc(cases.critical_scores, truly) if as_found else [],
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

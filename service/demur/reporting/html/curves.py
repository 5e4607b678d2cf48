"""The report's charts."""

from collections.abc import Mapping

import numpy as np

from demur.evaluation import metrics
from demur.evaluation.assessment import missed_by_score
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Evaluation, TriageFigures
from demur.reporting.html.charts import Axis, Chart, Curve, chart
from demur.text import percent

_ANSWERED = Axis.spanning("Share of images answered", 0, 1, percent=True)
_DEFERRAL_NAMES = {"cbec": "CBEC", "c_max": "C_crit_max", "mi": "MI"}
_BINS = 30


def risk_coverage(found: Evaluation) -> Chart:
    coverages = [point.coverage for point in found.risk_coverage]
    risks = [point.risk for point in found.risk_coverage]
    series = [Curve("Selection score alone", coverages, risks)]
    # Several risks often share one threshold. The point is named for the lowest of them.
    risks_down = found.certificates[::-1]
    points = {(each.answered or 0, each.bounds["errors"].share or 0): each for each in risks_down}
    if points:
        answered, errors = zip(*points, strict=True)
        labels = [percent(each.risk or 0) for each in points.values()]
        series.append(Curve("Certified points", answered, errors, "points", labels))
    if found.risk:
        series.append(Curve("Risk claimed", [0, 1], [found.risk] * 2, "guide"))
    y = _from_zero("Errors among answered", series)
    return chart("Risk against coverage", series, x=_ANSWERED, y=y)


def reliability(run: ModelRun) -> tuple[Chart, int]:
    """The reliability diagram, and the number of images behind its smallest point."""
    confidence = run.confidence
    place = metrics.confidence_bin(confidence)
    bins = [(place == each) & run.known for each in np.unique(place[run.known])]
    stated = [confidence[members].mean() for members in bins]
    right = [1 - run.wrong[members].mean() for members in bins]
    series = [Curve("Measured", stated, right, "marked"), Curve("Ideal", [0, 1], [0, 1], "guide")]
    x = Axis.spanning("Probability of the best guess", 0, 1, percent=True)
    y = Axis.spanning("Best guesses that are right", 0, 1, percent=True)
    return chart("Reliability", series, x=x, y=y), min(int(members.sum()) for members in bins)


def roc(found: TriageFigures) -> Chart:
    alarms, hits = [1 - p.specificity for p in found.roc], [p.sensitivity for p in found.roc]
    series = [Curve("Score alone", alarms, hits), Curve("Chance", [0, 1], [0, 1], "guide")]
    served = {
        "not clear": (found.specificity, found.sensitivity, "triage_misses"),
        "urgent": (found.urgent_specificity, found.urgent_sensitivity, "false_alarms"),
    }
    for name, (specificity, sensitivity, bound) in served.items():
        if specificity and sensitivity and bound in found.bounds:
            series.append(Curve(name, [1 - specificity.value], [sensitivity.value], "points"))
    x = Axis.spanning("Other images flagged (1 - specificity)", 0, 1, percent=True)
    y = Axis.spanning("Critical images flagged (sensitivity)", 0, 1, percent=True)
    return chart("ROC curve", series, x=x, y=y)


def critical_misses(run: ModelRun) -> Chart:
    kept = np.arange(5, 101) / 100
    series = [
        Curve(
            _DEFERRAL_NAMES.get(name, name),
            kept,
            metrics.at_coverage(curve, kept),
            "guide" if name == "random" else "line",
        )
        for name, curve in missed_by_score(run).items()
    ]
    x = Axis.spanning("Share of the safe guesses kept", 0, 1, percent=True)
    y = _from_zero("Missed, of all critical images", series)
    return chart("Critical misses against coverage", series, x=x, y=y)


def ood_histograms(run: ModelRun, foreign_sets: Mapping[str, ModelRun]) -> list[Chart]:
    """A histogram of each foreign set over the known images, or of the known images alone."""
    classifier, known = run.classifier, run.scored.evidence.ood
    gate = classifier.graph.tuning.gates.ood
    if known is None or gate is None:
        return []
    figures = []
    for name, foreign in foreign_sets.items() or [("Known images", None)]:
        sets = [("known images", known)]
        if foreign and foreign.scored.evidence.ood is not None:
            sets.append((name, foreign.scored.evidence.ood))
        ends = [gate, *(end for _, scores in sets for end in np.quantile(scores, [0.02, 0.98]))]
        x = Axis.spanning(f"Foreignness ({classifier.info.sources.ood})", min(ends), max(ends))
        edges = np.linspace(x.low, x.high, _BINS + 1)
        series = [
            Curve(label, edges, np.histogram(s.clip(x.low, x.high), edges)[0] / len(s), "bins")
            for label, s in sets
        ]
        y = _from_zero("Share of the set", series)
        series.append(Curve("gate", [gate] * 2, [0, y.high], "guide"))
        figures.append(chart(name, series, x=x, y=y))
    return figures


def _from_zero(title: str, series: list[Curve]) -> Axis:
    highest = max(max(each.y) for each in series)
    return Axis.spanning(title, 0, max(highest, 0.01), percent=True)

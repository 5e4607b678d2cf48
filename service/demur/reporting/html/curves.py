"""The report's charts."""

import numpy as np

from demur.evaluation import metrics
from demur.policy.feasibility import percent
from demur.reporting.html.charts import Axis, Series, chart
from demur.reporting.html.markup import Markup, tag
from demur.reporting.html.report_data import ReportData

_ANSWERED = Axis.spanning("Share of images answered", 0, 1, percent=True)
_DEFERRAL_NAMES = {"cbec": "CBEC", "c_max": "C_crit_max", "mi": "MI"}
_BINS = 30


def risk_coverage(report: ReportData) -> Markup:
    found = report.findings
    coverages = [point.coverage for point in found.risk_coverage]
    risks = [point.risk for point in found.risk_coverage]
    series = [Series("Selection score alone", coverages, risks)]
    # Several risks often share one threshold. The point is named for the lowest of them.
    points = {(each.answered, each.errors.share or 0): each for each in found.certificates[::-1]}
    if points:
        answered, errors = zip(*points, strict=True)
        labels = [percent(each.risk) for each in points.values()]
        series.append(Series("Certified points", answered, errors, "points", labels))
    if found.risk:
        series.append(Series("Risk claimed", [0, 1], [found.risk] * 2, "guide"))
    return _figure(
        "Risk against coverage",
        "Answering fewer images lowers the error rate. A certified point also applies the gates, "
        "and is named for its risk.",
        series,
        x=_ANSWERED,
        y=_from_zero("Errors among answered", series),
    )


def reliability(report: ReportData) -> Markup:
    run = report.run
    confidence = run.scored.probabilities.max(axis=1)
    place = metrics.confidence_bin(confidence)
    bins = [place == each for each in np.unique(place)]
    stated = [confidence[members].mean() for members in bins]
    right = [1 - run.wrong[members].mean() for members in bins]
    fewest = min(int(members.sum()) for members in bins)
    return _figure(
        "Reliability",
        f"Under the diagonal, the model is too sure of itself. ECE is {report.findings.ece:.4f}. "
        f"Points hold few images at low confidence: the smallest has {fewest:,}.",
        [Series("Measured", stated, right, "marked"), Series("Ideal", [0, 1], [0, 1], "guide")],
        x=Axis.spanning("Probability of the best guess", 0, 1, percent=True),
        y=Axis.spanning("Best guesses that are right", 0, 1, percent=True),
    )


def critical_misses(report: ReportData) -> Markup | None:
    run, figures = report.run, report.findings.deferral
    if not figures:
        return None
    coverages = np.arange(5, 101) / 100
    at_random = figures["random"].miss_rate_at_80
    series = []
    for name, scores in run.scored.deferrals.items():
        curve = metrics.critical_miss_curve(
            scores,
            guesses=run.guesses,
            labels=run.labels,
            critical=run.classifier.critical,
        )
        # With only a few critical images kept, the share leaps, and would flatten all the rest.
        rates = metrics.at_coverage(curve, coverages).clip(max=3 * at_random)
        series.append(Series(_DEFERRAL_NAMES.get(name, name), coverages, rates))
    series.append(Series("random", [0, 1], [at_random] * 2, "guide"))
    gate = run.classifier.info.sources.deferral
    return _figure(
        "Critical misses against coverage",
        "Of the critical images that are kept, the share given a safe label, when one score alone "
        "picks what to defer. Curves are cut off at three times the random rate. "
        + (f"The critical gate uses {gate}." if gate else "This model has no critical gate."),
        series,
        x=_ANSWERED,
        y=_from_zero("Critical images missed", series),
        width=760,
    )


def ood_histograms(report: ReportData) -> list[Markup]:
    """One for each foreign set, over the known images; or the known images alone."""
    classifier, known = report.run.classifier, report.run.scored.evidence.ood
    gate = classifier.graph.tuning.gates.ood
    if known is None or gate is None:
        return []
    figures = []
    for name, foreign in report.foreign.items() or [("Known images", None)]:
        sets = [("known images", known)]
        if foreign and foreign.scored.evidence.ood is not None:
            sets.append((name, foreign.scored.evidence.ood))
        ends = [gate, *(end for _, scores in sets for end in np.quantile(scores, [0.02, 0.98]))]
        x = Axis.spanning(f"Foreignness ({classifier.info.sources.ood})", min(ends), max(ends))
        edges = np.linspace(x.low, x.high, _BINS + 1)
        series = [
            Series(label, edges, np.histogram(s.clip(x.low, x.high), edges)[0] / len(s), "bins")
            for label, s in sets
        ]
        y = _from_zero("Share of the set", series)
        series.append(Series("gate", [gate] * 2, [0, y.high], "guide"))
        caption = "Images right of the gate are withheld. The end bars hold all that lie beyond."
        figures.append(_figure(name, caption, series, x=x, y=y))
    return figures


def _from_zero(title: str, series: list[Series]) -> Axis:
    highest = max(max(each.y) for each in series)
    return Axis.spanning(title, 0, max(highest, 0.01), percent=True)


def _figure(
    title: str, caption: str, series: list[Series], *, x: Axis, y: Axis, width: int = 380
) -> Markup:
    drawn = chart(series, title=title, x=x, y=y, width=width)
    return tag("figure", tag("h3", title), drawn, tag("figcaption", caption))

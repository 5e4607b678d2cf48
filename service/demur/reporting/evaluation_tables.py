"""An evaluation as titled tables of plain text, for the terminal and reports."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from demur.claims.binomial import DELTA
from demur.evaluation.results import (
    ClassFigures,
    Comparison,
    Estimate,
    Evaluation,
    Figures,
    Findings,
    Rate,
    RuleFigures,
    Served,
    TriageFigures,
)
from demur.evaluation.subgroups import BLANK
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Section, Table
from demur.schema.manifest import RuleName
from demur.text import percent, too_far

_ESTIMATES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "equal_priors": "Balanced accuracy, equal priors",
    "critical_auroc": "AUROC of the critical classes",
}
_VERDICTS = {
    "confirmed": "Confirmed: these cases alone prove the claim.",
    "consistent": "Consistent: these cases neither prove nor disprove the claim.",
    "contradicted": "Contradicted: these cases disprove the claim.",
}


class Style(NamedTuple):
    """How a rate is written: the sign before its upper bound, and the gap after its counts."""

    sign: str
    gap: str


TERMINAL, PAGE = Style("<=", " "), Style("≤", "\n")


def sections(findings: Findings, style: Style = TERMINAL) -> list[Section]:
    """The sections that have something to show, in reading order."""
    made = [
        overview(findings, style),
        *([changes(findings.against)] if findings.against else []),
        *decisions(findings, style),
        _actions(findings),
        _risk_coverage(findings),
        deferral(findings),
        ood(findings),
    ]
    left_out = [f"Left out: {left_out_text(findings)}."] * bool(findings.left_out)
    lines = [findings.sign_off.message, *(f"- {each.message}" for each in findings.warnings)]
    last = Section(findings.sign_off.headline, Table([], []), "\n\n".join(lines + left_out))
    return [each for each in made if each.table.rows] + [last]


def left_out_text(findings: Findings) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in findings.left_out.items())


def overview(findings: Findings, style: Style) -> Section:
    models = [findings, findings.against.old] if findings.against else [findings]
    columns = [_headlines(each, style) for each in models]
    names = dict.fromkeys(name for column in columns for name in column)
    header, *rows = ([name, *(column.get(name, "-") for column in columns)] for name in names)
    groups = f" in {findings.units:,} groups" if findings.unit == "group" else ""
    seen = [
        f"SEEN DATA: {each.model} was fitted or tuned on {each.seen_in_all_sets:,} of these images "
        "or on their groups, so its figures flatter it."
        for each in models
        if each.seen_in_all_sets
    ]
    seen += [
        f"CALIBRATION DATA: {each.model} was certified on {each.calibration_images:,} of these "
        "images or on their groups, so they are no independent check of its certificates."
        for each in models
        if each.calibration_images
    ]
    counted = "count one image a group" if groups else "assume independent images"
    seen.append(
        f"Ranges are approximate 95% intervals{' by group' if groups else ''}. Upper bounds "
        f"({style.sign}) hold with 95% confidence, and {counted}."
    )
    if groups and findings.prevalence:
        seen.append("Those at your class mix count every image, and allow for groups.")
    return Section(f"On {findings.images:,} images{groups}", Table(header, rows), " ".join(seen))


def _headlines(found: Evaluation, style: Style) -> dict[str, str]:
    sets = found.prediction_sets
    grade_figures = {"Quadratic kappa": found.kappa, "Mean grade error": found.mean_grade_error}
    lines = {
        "Model": f"{found.model} {found.version} ({found.precision})",
        **{_ESTIMATES[name]: estimate_text(each) for name, each in found.estimates.items()},
        **{title: number_text(each) for title, each in grade_figures.items() if each},
        "ECE": f"{found.ece:.4f}",
        "Brier score": f"{found.brier:.4f}",
        "AURC": f"{found.aurc:.4f}",
        "AUSC of errors": f"{found.ausc:.4f}",
        "Prediction sets": f"{sets.coverage:.2%} hold the truth (level {percent(sets.level)})",
        "Mean set size": f"{sets.mean_size:.2f}",
    }
    for part in found.parts:
        cells = {
            "Certified risk": percent(part.risk) if part.risk else "none: every one is referred",
            "Answered": share_text(part.answered),
        } | rate_cells(part.bounds, style)
        cells |= {"An error is": f"a label {too_far(found.within)}"} if found.within else {}
        prefix = f"{part.kind.capitalize()}: " * bool(found.series)
        lines |= {prefix + name: cell for name, cell in cells.items()}
    for name, foreign in found.ood.items():
        lines[f"Accepted of {name}"] = share_text(foreign.decisions.actions["accept"])
    return lines


def changes(comparison: Comparison) -> Section:
    counts = {
        "Best guess was wrong, is right": comparison.fixed,
        "Best guess was right, is wrong": comparison.broken,
        "Was withheld, is accepted": comparison.newly_accepted,
        "Was accepted, is withheld": comparison.newly_withheld,
        "Accepted by both, with different labels": comparison.relabelled,
    }
    verdict = "could be chance" if comparison.p_value > DELTA else "is unlikely to be chance"
    return Section(
        f"Changes from {comparison.old.model}, on {comparison.images:,} images",
        Table(["Change", "Images"], [[name, f"{count:,}"] for name, count in counts.items()]),
        f"The difference in accuracy {verdict} (McNemar's test, p = {comparison.p_value:.2g}).",
    )


def decisions(findings: Findings, style: Style) -> Iterator[Section]:
    """The same tables for series and for single images, here and at the site's class mix."""
    for part in findings.parts:
        yield from _served(part, style, " (series)" * (part.kind == "series"))
    for part in findings.prevalence.parts if findings.prevalence else ():
        yield from _served(
            part, style, " (series)" * (part.kind == "series") + ", at your class mix"
        )


def _served(part: Served, style: Style, scope: str) -> Iterator[Section]:
    def tables(title: str, heading: str, rows: Mapping[str, Figures], rule: RuleName) -> Section:
        table = Table.of(
            {heading: name or BLANK, part.kind.capitalize(): f"{each.images:,}"}
            | _cells(each, rule, style)
            for name, each in rows.items()
        )
        verdicts = {each.verdict for each in rows.values()}
        note = " ".join(words for verdict, words in _VERDICTS.items() if verdict in verdicts)
        return Section(title + scope, table, note)

    at_risks = {percent(each.risk or 0): each for each in part.certificates}
    yield tables("At each certified risk", "Risk", at_risks, "label")
    if part.triage:
        rows = [*_screening(part.triage, style).items()]
        note = "Predictive values change with the share of critical cases: see --prevalence."
        yield Section("Triage" + scope, Table(["Figure", part.kind.capitalize()], rows), note)
    classes = {f"{c.name} (critical)" if c.critical else c.name: c for c in part.classes}
    rules: list[tuple[RuleName, str, RuleFigures | None]] = [("label", "By", part.labels)]
    if part.triage:
        rules.append(("triage", "Triage by", part.triage))
    for rule, by, figures in rules:
        yield tables(f"{by} stratum", "Stratum", figures.strata if figures else {}, rule)
        yield tables(f"{by} class", "Class", classes, rule)
        for column, values in part.subgroups.items():
            yield tables(f"{by} {column}", "Value", values, rule)


def _cells(found: Figures, rule: RuleName, style: Style) -> dict[str, str]:
    """Triage has tables of its own, because four bounds do not fit across a page."""
    cells = {call.capitalize(): share_text(share) for call, share in found.calls.items()}
    if rule == "label":
        cells = {"Accuracy": share_text(found.accuracy), "Answered": share_text(found.answered)}
    if isinstance(found, RuleFigures) and found.mean_frames:
        cells["Mean frames"] = f"{found.mean_frames:.2f}"
    cells |= rate_cells({n: r for n, r in found.bounds.items() if BOUNDS[n].rule == rule}, style)
    if isinstance(found, ClassFigures) and rule == "label":
        cells["Errors under its label"] = rate_text(found.false_labels, style)
    return cells | ({"Verdict": found.verdict} if found.verdict else {})


def _screening(found: TriageFigures, style: Style) -> dict[str, str]:
    return {
        "Truly critical": share_text(found.prevalence),
        "Sensitivity: critical, not cleared": estimate_text(found.sensitivity),
        "Specificity: others, cleared": estimate_text(found.specificity),
        "NPV: cleared, not critical": estimate_text(found.npv),
        "Sensitivity of urgent": estimate_text(found.urgent_sensitivity),
        "Specificity of urgent": estimate_text(found.urgent_specificity),
        "PPV: urgent, critical": estimate_text(found.ppv),
        **({"AUROC": estimate_text(found.auroc)} if found.auroc else {}),
    } | _cells(found, "triage", style)


def _actions(found: Evaluation) -> Section:
    mix = found.decisions
    rows = [[action, share_text(share)] for action, share in mix.actions.items()]
    rows += [[f"reason: {name}", share_text(share)] for name, share in mix.reasons.items() if share]
    return Section("Decisions", Table(["Action or reason", "Of all images"], rows))


def _risk_coverage(found: Evaluation) -> Section:
    rates = {percent(each.coverage): share_text(each.risk) for each in found.risk_coverage[9::10]}
    table = Table.of([{"Coverage": "Error rate"} | rates])
    return Section("Risk against coverage, by the selection score alone", table)


def deferral(found: Evaluation) -> Section:
    table = Table.of(
        {
            "Score": name,
            "AUSC": f"{each.ausc:.4f}",
            "Missed, of all critical images": share_text(each.miss_rate_at_80),
        }
        for name, each in sorted(found.deferral.items(), key=lambda pair: pair[1].miss_rate_at_80)
    )
    note = (
        "Each score alone sends a fifth of the images with a safe guess to a person. A critical "
        "image among the rest is missed. AUSC sums this over every share kept. Lower is better."
    )
    return Section("Critical misses, by the score that defers", table, note)


def ood(found: Evaluation) -> Section:
    rows = [
        [
            name,
            f"{each.images:,}",
            f"{each.served.auroc:.4f}" if each.served else "-",
            share_text(each.served.fpr95 if each.served else None),
            *map(share_text, each.decisions.actions.values()),
            *([share_text(each.cleared)] if found.triage else []),
        ]
        for name, each in found.ood.items()
    ]
    header = ["Set", "Images", "AUROC", "FPR95", "Accepted", "Retake", "Refer"]
    return Section("Foreign images", Table(header + ["Cleared"] * bool(found.triage), rows))


def rate_cells(bounds: dict[str, Rate], style: Style) -> dict[str, str]:
    return {BOUNDS[name].title: rate_text(rate, style) for name, rate in bounds.items()}


def share_text(share: float | None, digits: int = 2) -> str:
    """It takes more digits than asked where rounding would say none or all.

    >>> [share_text(each, 1) for each in (0, 0.00021, 0.25, 0.99996)]
    ['0.0%', '0.02%', '25.0%', '99.996%']
    """
    if share is None:
        return "-"
    if (rest := min(share, 1 - share)) > 1e-9:
        digits = max(digits, math.ceil(-math.log10(100 * rest) - 1e-6))
    return f"{share:.{digits}%}"


def estimate_text(estimate: Estimate | None, digits: int = 2) -> str:
    if estimate is None:
        return "-"
    ends = f"{share_text(estimate.low, 1)} to {share_text(estimate.high, 1)}"
    return f"{share_text(estimate.value, digits)} ({ends})"


def number_text(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"


def rate_text(rate: Rate, style: Style) -> str:
    """Where the bound comes from fewer units than there are images, their counts stand by it."""
    if not rate.total:
        return "-"
    if rate.estimated:
        return f"{share_text(rate.share)}{style.gap}({style.sign} about {rate.upper_bound:.2%})"
    counts, bound = f"{rate.count:,}/{rate.total:,} = {rate.share:.2%}", f"{rate.upper_bound:.2%}"
    if rate.unit_total == rate.total:
        return f"{counts}{style.gap}({style.sign} {bound})"
    groups = f"{rate.unit_count:,}/{rate.unit_total:,} groups"
    if rate.upper_bound < (rate.share or 0):  # Or it would seem to lie below its own estimate.
        groups += f" = {rate.unit_count / rate.unit_total:.2%}"
    return f"{counts}{style.gap}({groups}: {style.sign} {bound})"

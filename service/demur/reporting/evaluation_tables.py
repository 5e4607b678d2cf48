"""An evaluation as titled tables of plain text, for the terminal and reports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from demur.evaluation.results import (
    ClassResult,
    Comparison,
    Estimate,
    Evaluation,
    Findings,
    Rate,
    ReweightedRisk,
    Screening,
    Subgroup,
    TriageResult,
)
from demur.evaluation.subgroups import BLANK
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Section, Table
from demur.schema.answer import Call, Unit
from demur.schema.manifest import RuleName
from demur.text import percent

_ESTIMATES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "equal_priors": "Balanced accuracy, equal priors",
    "critical_auroc": "AUROC of the critical classes",
}
_BY = {"images": "By", "series": "Series by"}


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
        certificates(findings, style),
        series(findings, style),
        triage(findings, style),
        series_triage(findings, style),
        *strata(findings, style),
        triage_by_class(findings, style),
        _decisions(findings),
        *classes_and_subgroups(findings, style),
        _risk_coverage(findings),
        deferral(findings),
        ood(findings),
        *reweighted(findings, style),
    ]
    warnings = [
        Section("" if place else "Warnings", Table([], []), f"- {each.message}")
        for place, each in enumerate(findings.warnings)
    ]
    return [each for each in made if each.table.rows] + warnings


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
    note = " ".join(
        [*seen, f"Ranges are approximate 95% intervals{' by group' if groups else ''}."]
    )
    return Section(f"On {findings.images:,} images{groups}", Table(header, rows), note)


def _headlines(found: Evaluation, style: Style) -> dict[str, str]:
    sets = found.prediction_sets
    lines = {
        "Model": f"{found.model} {found.version} ({found.precision})",
        **{_ESTIMATES[name]: estimate_text(each) for name, each in found.estimates.items()},
        "ECE": f"{found.ece:.4f}",
        "Brier score": f"{found.brier:.4f}",
        "AURC": f"{found.aurc:.4f}",
        "AUSC of errors": f"{found.ausc:.4f}",
        "Prediction sets": f"{sets.coverage:.2%} hold the truth (level {percent(sets.level)})",
        "Mean set size": f"{sets.mean_size:.2f}",
        "Certified risk": percent(found.risk) if found.risk else "none: every image is referred",
        "Answered": share_text(found.decisions.actions["accept"]),
    }
    lines |= rate_cells(found.served_bounds, style)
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
    return Section(
        f"Changes from {comparison.old.model}, on {comparison.images:,} images",
        Table(["Change", "Images"], [[name, f"{count:,}"] for name, count in counts.items()]),
        "If both were equally accurate, a difference this large would have a chance of "
        f"{comparison.p_value:.2g} (McNemar's test).",
    )


def certificates(found: Evaluation, style: Style) -> Section:
    table = Table.of(
        {"Risk": percent(each.risk), "Answered": share_text(each.answered)}
        | rate_cells(each.bounds, style)
        | {"Verdict": each.verdict}
        for each in found.certificates
    )
    counted = "count one image a group" if found.unit == "group" else "assume independent images"
    note = (
        f"Upper bounds ({style.sign}) hold with 95% confidence, and {counted}. These images alone "
        "prove a confirmed certificate, disprove a contradicted one, and do neither for a "
        "consistent one."
    )
    return Section("At each certified risk", table, note)


def strata(found: Evaluation, style: Style) -> list[Section]:
    note = "To be contradicted, a stratum must be over its limit beyond the chance of any being so."
    made = []
    for decision, part in found.checked.items():
        own = [name for name in part.bounds if any(name in e.bounds for e in part.strata.values())]
        table = Table.of(
            {
                "Stratum": name or BLANK,
                "Series" if "series" in decision else "Images": f"{each.images:,}",
            }
            | {"Called" if "triage" in decision else "Answered": share_text(each.answered)}
            | {BOUNDS[bound].title: "-" for bound in own}
            | rate_cells(each.bounds, style)
            | {"Verdict": each.verdict or "not certified"}
            for name, each in part.strata.items()
        )
        made.append(Section(f"Each stratum: {decision}, as served", table, note))
    return made


def series(found: Evaluation, style: Style) -> Section:
    table = Table.of(
        {"Risk": percent(each.risk), "Answered": share_text(each.answered)}
        | {"Mean frames": f"{each.mean_frames:.2f}"}
        | rate_cells(each.bounds, style)
        | {"Verdict": each.verdict}
        for each in found.series
    )
    note = "Each group is replayed as one series, in the table's order."
    return Section(f"On {found.units:,} series", table, note)


def triage(findings: Findings, style: Style) -> Section:
    if (found := findings.triage) is None:
        return Section("", Table([], []))
    mixes: dict[str, Screening] = {"These images": found}
    if findings.prevalence and findings.prevalence.triage:
        mixes["At your class mix"] = findings.prevalence.triage
    columns = [_screening(each) for each in mixes.values()]
    columns[0] |= _triage_bounds(found, style)
    for each, column in zip([*mixes.values()][1:], columns[1:], strict=True):
        column |= {BOUNDS[name].title: share_text(share) for name, share in each.shares.items()}
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    note = "Predictive values change with the share of critical images"
    note += "." if findings.prevalence else ": --prevalence gives them for your site."
    return Section("Triage", Table(["Figure", *mixes], rows), note)


def series_triage(findings: Evaluation, style: Style) -> Section:
    found = findings.series_triage
    cells = _screening(found) | _triage_bounds(found, style) if found else {}
    note = "A series is critical if any of its images is."
    return Section("Triage of series", Table(["Figure", "These series"], [*cells.items()]), note)


def _triage_bounds(found: TriageResult, style: Style) -> dict[str, str]:
    cells = {"AUROC": estimate_text(found.auroc), "Verdict": found.verdict or "not certified"}
    return rate_cells(found.bounds, style) | cells


def _screening(found: Screening) -> dict[str, str]:
    return {
        "Truly critical": share_text(found.prevalence),
        **{f"Called {call}": share_text(share) for call, share in found.calls.items()},
        "Sensitivity: critical, not cleared": estimate_text(found.sensitivity),
        "Specificity: others, cleared": estimate_text(found.specificity),
        "NPV: cleared, not critical": estimate_text(found.npv),
        "Sensitivity of urgent": estimate_text(found.urgent_sensitivity),
        "Specificity of urgent": estimate_text(found.urgent_specificity),
        "PPV: urgent, critical": estimate_text(found.ppv),
    }


def _decisions(found: Evaluation) -> Section:
    mix = found.decisions
    rows = [[action, share_text(share)] for action, share in mix.actions.items()]
    rows += [[f"reason: {name}", share_text(share)] for name, share in mix.reasons.items() if share]
    return Section("Decisions", Table(["Action or reason", "Of all images"], rows))


def classes_and_subgroups(found: Evaluation, style: Style) -> list[Section]:
    made = [_classes(found.classes, "images", style)]
    made += _subgroups(found.subgroups, "images", found.served_bounds, style)
    if replayed := found.served_series:
        made.append(_classes(replayed.classes, "series", style))
        made += _subgroups(replayed.subgroups, "series", replayed.bounds, style)
    return made


def _classes(classes: Sequence[ClassResult], what: str, style: Style) -> Section:
    table = Table.of(
        {
            "Class": f"{each.name} (critical)" if each.critical else each.name,
            what.capitalize(): f"{each.images:,}",
            "Recall": share_text(each.recall),
            "Answered": share_text(each.answered),
            f"Errors in its accepted {what}": rate_text(each.errors, style),
            "Errors under its label": rate_text(each.false_labels, style),
        }
        for each in classes
    )
    note = "The certificate bounds the average over all classes, not any one row."
    return Section(f"{_BY[what]} class", table, note)


def _subgroups(
    columns: Mapping[str, Mapping[str, Subgroup]], what: str, bounds: Collection[str], style: Style
) -> list[Section]:
    """Triage has a table of its own, because four bounds do not fit across a page."""

    def row(value: str, each: Subgroup, decision: RuleName) -> dict[str, str]:
        cells = {"Value": value, what.capitalize(): f"{each.images:,}"}
        if decision == "triage":
            cells["Cleared"] = share_text(each.cleared)
        else:
            cells |= {"Accuracy": share_text(each.accuracy), "Answered": share_text(each.answered)}
        own = {name: each.bounds[name] for name in bounds if BOUNDS[name].rule == decision}
        return cells | rate_cells(own, style)

    titles: dict[RuleName, str] = {"label": _BY[what]}
    if any(BOUNDS[name].rule == "triage" for name in bounds):
        titles["triage"] = "Triage by"
    return [
        Section(f"{title} {column}", Table.of(row(*pair, decision) for pair in values.items()))
        for column, values in columns.items()
        for decision, title in titles.items()
    ]


def triage_by_class(found: Evaluation, style: Style) -> Section:
    def row(each: ClassResult, calls: Mapping[Call, int], bounds: Iterable[str]) -> dict[str, str]:
        cells = {"Class": f"{each.name} (critical)" if each.critical else each.name}
        cells |= {call.capitalize(): f"{count:,}" for call, count in calls.items()}
        return cells | rate_cells({name: each.bounds[name] for name in bounds}, style)

    bounds = found.triage.bounds if found.triage else ()
    table = Table.of(row(each, each.calls, bounds) for each in found.classes if each.calls)
    return Section("Triage by class", table)


def _risk_coverage(found: Evaluation) -> Section:
    rates = {percent(each.coverage): share_text(each.risk) for each in found.risk_coverage[9::10]}
    table = Table.of([{"Coverage": "Error rate"} | rates])
    return Section("Risk against coverage, by the selection score alone", table)


def deferral(found: Evaluation) -> Section:
    table = Table.of(
        {
            "Score": name,
            "AUSC": f"{each.ausc:.4f}",
            "Missed at 80% coverage": share_text(each.miss_rate_at_80),
            "Critical images deferred": share_text(each.critical_deferred_at_80),
            "Missed, of all critical": share_text(
                each.miss_rate_at_80 * (1 - each.critical_deferred_at_80)
            ),
        }
        for name, each in found.deferral.items()
    )
    note = (
        "Lower is better, but a score that defers every critical image misses none. One that "
        "first defers those that were rightly called critical can lose to random among those "
        "kept. The last column counts the deferred ones too."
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


def reweighted(findings: Findings, style: Style) -> list[Section]:
    if (found := findings.prevalence) is None:
        return []

    def by_risk(estimates: Iterable[ReweightedRisk], unit: Unit) -> Table:
        return Table.of(
            {"Risk": percent(e.risk)} | estimate_cells(e, unit, style) for e in estimates
        )

    rows = [[c, share_text(p), share_text(found.false_labels[c])] for c, p in found.mix.items()]
    by_class = Section(
        "At your class mix, by class",
        Table(["Class", "Share", "Errors under its label"], rows),
        f"Accuracy at your class mix: {found.accuracy:.2%}. These are estimates, made by giving "
        "each class its share. To certify your mix, calibrate on a random sample of it.",
    )
    return [
        Section("At your class mix", by_risk(found.certificates, findings.unit)),
        Section("Series at your class mix", by_risk(found.series, "image")),
        by_class,
    ]


def rate_cells(bounds: dict[str, Rate], style: Style) -> dict[str, str]:
    return {BOUNDS[name].title: rate_text(rate, style) for name, rate in bounds.items()}


def estimate_cells(estimate: ReweightedRisk, unit: Unit, style: Style) -> dict[str, str]:
    cells = {BOUNDS[name].title: share_text(share) for name, share in estimate.bounds.items()}
    if estimate.errors is not None:
        bound = f"{'by group: ' * (unit == 'group')}{style.sign} about {estimate.upper_bound:.2%}"
        cells[BOUNDS["errors"].title] += f"{style.gap}({bound})"
    return {"Answered": share_text(estimate.answered)} | cells


def share_text(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def estimate_text(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:.2%} ({estimate.low:.1%} to {estimate.high:.1%})"


def rate_text(rate: Rate, style: Style) -> str:
    """Where the bound comes from fewer units than there are images, their counts stand by it."""
    if not rate.total:
        return "-"
    counts, bound = f"{rate.count:,}/{rate.total:,} = {rate.share:.2%}", f"{rate.upper_bound:.2%}"
    if rate.unit_total == rate.total:
        return f"{counts}{style.gap}({style.sign} {bound})"
    return (
        f"{counts}{style.gap}({rate.unit_count:,}/{rate.unit_total:,} groups: {style.sign} {bound})"
    )

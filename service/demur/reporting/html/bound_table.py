"""The table on page one that sets each claim beside the counts behind it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeAlias

from demur.evaluation.breakdown import Breakdown
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Rate, Subgroup
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Table
from demur.reporting.evaluation_tables import PAGE, estimate_cells, rate_cells, share_text
from demur.reporting.html.charts import short
from demur.reporting.html.report_data import ReportData
from demur.schema.answer import CertifiedBound
from demur.schema.arrays import Bools
from demur.text import percent

_Rows: TypeAlias = dict[str, dict[str, str]]
"""Cells by the title of their row, and then by the key of their column."""


def counts(report: ReportData) -> Table:
    """A row for each bound that is claimed, from its limit to its worst subgroup."""
    info = report.run.classifier.info
    unit = report.run.classifier.graph.calibration.unit
    rows = _series_rows(report) | _series_triage_rows(report) | _image_rows(report)
    headings = {
        "limit": "Limit",
        "calibration": f"Calibration\n{sum(info.class_counts.values()):,} {unit}s",
        "evaluation": f"Evaluation\n{report.findings.images:,} images",
        "site": "At your\nclass mix",
        "worst": "Worst subgroup",
    }
    if report.is_calibration:
        del headings["evaluation"]
    used = [key for key in headings if any(row.get(key) for row in rows.values())]
    return Table.of(
        {"": title} | {headings[key]: row.get(key, "") for key in used}
        for title, row in rows.items()
    )


def _series_rows(report: ReportData) -> _Rows:
    found, site = report.findings, report.findings.prevalence
    if (certificate := report.run.series_certificate) is None:
        return {}
    answered = {
        "calibration": f"{certificate.accept_rate:.2%}\n{certificate.mean_frames:.1f} frames"
    }
    rows = {"Answered": answered} | _calibrated(certificate.bounds)
    if replayed := found.served_series:
        answered["evaluation"] = f"{replayed.answered:.2%}\n{replayed.mean_frames:.1f} frames"
        _add(rows, "evaluation", rate_cells(replayed.bounds, PAGE))
        _add(rows, "worst", _worst_subgroups(report.breakdowns[0], ""))
    if estimate := site and site.series_at(found.series_risk):
        _add(rows, "site", estimate_cells(estimate, "image", PAGE))
    return {f"Series: {title.lower()}": row for title, row in rows.items()}


def _series_triage_rows(report: ReportData) -> _Rows:
    rule, found = report.run.classifier.info.series_triage, report.findings.series_triage
    rows = _calibrated(rule.bounds if rule else {})
    _add(rows, "evaluation", rate_cells(found.bounds if found else {}, PAGE))
    return {f"Series: {title.lower()}": row for title, row in rows.items()}


def _image_rows(report: ReportData) -> _Rows:
    found, run, site = report.findings, report.run, report.findings.prevalence
    part, rule = report.breakdowns[-1], run.classifier.info.triage
    rows: _Rows = {}
    if run.certificate and found.served:
        rows["Answered"] = {
            "calibration": share_text(run.certificate.accept_rate),
            "evaluation": _share(run, run.verdicts.accepted),
        }
        rows |= _calibrated(run.certificate.bounds)
    if rule and "triage_misses" in rule.bounds:
        calls = Counter(rule.critical_calls) + Counter(rule.safe_calls)
        rows["Called clear"] = {
            "calibration": share_text(calls["clear"] / calls.total()),
            "evaluation": _share(run, run.served.outcomes.cleared),
            "site": share_text(site.triage.calls["clear"]) if site and site.triage else "",
            "worst": _least(
                part, lambda each: each.cleared or 0, run.served.outcomes.cleared.mean()
            ),
        }
    rows |= _calibrated(rule.bounds if rule else {})
    _add(rows, "evaluation", rate_cells(found.served_bounds, PAGE))
    _add(rows, "worst", _worst_subgroups(part, " groups" * (found.unit == "group")))
    if site:
        shares = site.served_bounds(None).items()
        _add(rows, "site", {BOUNDS[name].title: share_text(share) for name, share in shares})
        if estimate := site.at(found.risk):
            _add(rows, "site", estimate_cells(estimate, found.unit, PAGE))
    return rows


def _share(run: ModelRun, marked: Bools) -> str:
    """Calibration counted groups, whose share can be far from that of the images."""
    of_groups = f"\n({marked[run.independent].mean():.2%} of groups)" * (run.unit == "group")
    return f"{marked.mean():.2%}{of_groups}"


def _calibrated(bounds: Mapping[str, CertifiedBound]) -> _Rows:
    return {
        BOUNDS[name].title: {
            "limit": percent(c.level),
            "calibration": f"{c.failures:,}/{c.units:,}",
        }
        for name, c in bounds.items()
    }


def _add(rows: _Rows, column: str, cells: Mapping[str, str]) -> None:
    for title in rows.keys() & cells.keys():
        rows[title][column] = cells[title]


def _worst_subgroups(part: Breakdown, unit: str) -> dict[str, str]:
    def cell(name: str, rate: Rate) -> str:
        units = f"{rate.unit_count:,}/{rate.unit_total:,}{unit}"
        return f"{short(name)}\n{units} ({PAGE.sign} {rate.upper_bound:.2%})"

    if not part.subgroups:
        return {}
    cells = {"Answered": _least(part, lambda each: each.answered, part.answered)}
    for bound in part.limits:
        worst = part.worst_subgroup(bound)
        cells[BOUNDS[bound].title] = cell(*worst) if worst else "none in any"
    return cells


def _least(part: Breakdown, share_of: Callable[[Subgroup], float], overall: float) -> str:
    if (least := part.subgroup_with_least(share_of, overall)) is None:
        return ""
    name, each = least
    return f"{short(name)}\n{share_of(each):.2%} of {each.images:,}"

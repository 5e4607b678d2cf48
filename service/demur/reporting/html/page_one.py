"""The words and tables on page one of the report."""

import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np

from demur.claims.binomial import p_value
from demur.evaluation.cases import Cases
from demur.evaluation.results import Concern, Figures, Findings, Served, TriageFigures
from demur.evaluation.verdicts import chance_of_as_many
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.critical_misses import CriticalMisses
from demur.reporting.bundle_tables import Table
from demur.reporting.evaluation_tables import (
    PAGE,
    estimate_text,
    number_text,
    rate_text,
    share_text,
)
from demur.reporting.html.charts import short
from demur.reporting.html.report_data import ReportData
from demur.schema.manifest import Manifest
from demur.text import percent

_LONGEST_USE = 330
_ROOM_FOR_WARNINGS = 620


def about(manifest: Manifest) -> list[str]:
    """The paragraphs that its maker wrote for the card, without Markdown's marks."""
    text = re.sub(r"^```.*|^#+ |\*\*|`", "", str(manifest.provenance.get("about", "")), flags=re.M)
    return [" ".join(each.split()) for each in re.split(r"\n\s*\n", text) if each.strip()]


def intended_use(manifest: Manifest) -> str:
    """The card's paragraph on its intended use, or else the first that is no heading."""
    text = str(manifest.provenance.get("about", ""))
    text = re.split(r"^[#* ]*intended uses?\b[*:. ]*", text, maxsplit=1, flags=re.I | re.M)[-1]
    first = re.split(r"\n\s*\n", re.sub(r"^#.*|\*\*|`", "", text, flags=re.M).strip())[0]
    return textwrap.shorten(first, _LONGEST_USE, placeholder=" … (in full on the last page)")


def warnings_that_fit(found: Findings) -> list[Concern]:
    ends = accumulate(len(each.message) for each in found.warnings)
    return found.warnings[: max(sum(end <= _ROOM_FOR_WARNINGS for end in ends), 1)]


def counts(report: ReportData) -> Table:
    """A row for each bound that is claimed, from its limit to its worst subgroup."""
    found, site = report.findings, report.findings.prevalence
    header, rows = Table.of(_counts(found.parts[0], report.run.served[0], site and site.parts[0]))
    used = [
        place
        for place, name in enumerate(header)
        if any(row[place] for row in rows) and not (report.is_calibration and name == "This data")
    ]
    return Table([header[i] for i in used], [[row[i] for i in used] for row in rows])


def _counts(part: Served, cases: Cases, site: Served | None) -> Iterator[dict[str, str]]:
    groups = part.named_subgroups

    def share(title: str, of: Callable[[Figures], float | None], usual: float) -> dict[str, str]:
        least, here = _least(part, of), share_text(of(part))
        if part.units < part.images:  # Calibration counted groups, whose share can be far off.
            here += f" ({share_text(of(cases.figures(cases.independent)))} of groups)"
        return {
            "": title,
            "Limit": "",
            "Calibration": share_text(usual),
            "This data": here,
            "Your class mix": share_text(of(site)) if site else "",
            "Worst subgroup": least and f"{short(least)}: {share_text(of(groups[least]), 0)}",
        }

    if cases.labels:
        usual = cases.claimed["errors"].units / cases.labels[None].units
        yield share("Answered", lambda each: each.answered, usual)
    if (whole := cases.triage.get(None)) and whole.bounds:
        usual = (whole.critical_calls["clear"] + whole.safe_calls["clear"]) / whole.units
        yield share("Called clear", lambda each: each.calls["clear"], usual)
    for name, claim in cases.claimed.items():
        yield {
            "": BOUNDS[name].title,
            "Limit": percent(claim.level),
            "Calibration": f"{claim.failures:,}/{claim.units:,}",
            "This data": rate_text(part.bounds[name], PAGE),
            "Your class mix": rate_text(site.bounds[name], PAGE) if site else "",
            "Worst subgroup": _worst(part, name, claim.level),
        }


def _worst(part: Served, bound: str, limit: float) -> str:
    """The subgroup with the strongest evidence of a rate above the limit, or else the whole data's.

    The highest rate alone would name whichever has one image and one error.
    """
    rates = {name: each.bounds[bound] for name, each in part.named_subgroups.items()}
    if not any(rate.count for rate in rates.values()):
        return "none in any" * bool(rates)
    if all(rate.group_share <= limit for rate in rates.values()):
        limit = part.bounds[bound].group_share
    name, rate = min(rates.items(), key=lambda pair: chance_of_as_many(pair[1], limit))
    return f"{short(name)}\n{rate.count:,}/{rate.total:,} = {share_text(rate.share)}"


def _least(part: Served, share_of: Callable[[Figures], float | None]) -> str:
    """The subgroup with the strongest evidence of a share below the whole data's."""
    overall, groups = share_of(part), part.named_subgroups

    def chance(name: str) -> tuple[float, float]:
        share, units = share_of(groups[name]) or 0, groups[name].units
        return p_value(errors=round(share * units), units=units, risk=overall or 0), share

    return min(groups, key=chance, default="") if overall else ""


def meaning(report: ReportData) -> Iterator[tuple[str, str]]:
    """The figures that a clinician looks for, each by its name and in plain words."""
    found, made = report.findings, report.run.served[0].outcomes
    part, truly = found.parts[0], made.truly_critical
    if part.accuracy is not None:
        right = "exactly right" if found.within else "right"
        yield "Accuracy", f"{part.accuracy:.1%} of best guesses are {right}, answered or not."
    if found.kappa and found.mean_grade_error:
        words = (
            f"The rounded mean grade is {found.mean_grade_error.value:.2f} grades off, on average. "
            f"Its quadratic kappa is {number_text(found.kappa)}; 0 is chance, and 1 perfect."
        )
        yield "Grades", words
    if truly.any() and part.labels:
        _, is_missed = CriticalMisses().count(made)
        missed = int(is_missed[truly].sum())
        answered = int(np.sum(truly & made.accepted))
        words = (
            f"Of {truly.sum():,}, {answered - missed:,} got a critical label, {missed:,} a safe "
            f"label (one that is not critical: a miss), and {truly.sum() - answered:,} no label."
        )
        yield f"Critical {part.kind}", words
    if auroc := part.triage.auroc if part.triage else found.estimates.get("critical_auroc"):
        words = "How well its score tells critical cases from the others; 50% is chance."
        yield "AUROC", f"{estimate_text(auroc, 1)}. {words}"
    if not (triage := part.triage):
        return
    calls = "Clear means unlikely to be critical, urgent likely, and unsure that it cannot tell."
    yield "Triage", calls
    if triage.sensitivity:
        yield (
            "Sensitivity",
            f"{estimate_text(triage.sensitivity, 1)} of the critical are not cleared.",
        )
    if triage.specificity:
        yield "Specificity", f"{estimate_text(triage.specificity, 1)} of the others are cleared."
    site = found.prevalence and found.prevalence.parts[0].triage
    yield "At your mix" if site else "In this data", _predictive(site or triage, part.kind)


def _predictive(triage: TriageFigures, kind: str) -> str:
    def text(share: float | None) -> str:
        return share_text(share, 1)

    words = [f"{text(triage.prevalence)} of {kind} are critical."]
    if npv := triage.npv:
        found = text(1 - npv.value) if npv.value < 1 else "none here"
        words.append(
            f"Triage clears {text(triage.calls['clear'])}, of which {found} are critical "
            f"(up to {text(1 - npv.low)})."
        )
    if ppv := triage.ppv:
        words.append(
            f"It calls {text(triage.calls['urgent'])} urgent, of which {text(ppv.value)} are "
            f"critical (at least {text(ppv.low)})."
        )
    return " ".join(words)

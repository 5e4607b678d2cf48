"""The tables on page one of the report."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import get_args

from demur.evaluation.concerns import least_answered, worst_subgroup
from demur.evaluation.results import ClassResult, Findings, Rate
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Table, claim
from demur.reporting.evaluation_tables import PAGE, estimate_cells, rate_text, share_text
from demur.reporting.html.charts import short
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData
from demur.reporting.rule_tables import triage_claim
from demur.schema.answer import Call
from demur.schema.manifest import BoundCount, Manifest
from demur.text import percent

_LONGEST_USE = 330
_MOST_CRITICAL_ROWS = 4
_WORST = "Worst subgroup"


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


def claims(report: ReportData) -> dict[str, str]:
    """What is claimed of each decision that the model makes, by the decision's name."""
    run, found = report.run, report.findings
    manifest, rule = run.classifier.bundle.manifest, run.classifier.info.triage
    made = {"Claim": claim(manifest, found.precision, risk=found.risk)}
    if rule:
        made["Triage"] = triage_claim(rule, run.policy)
    if certificate := run.series_certificate:
        clauses = (
            BOUNDS[name].claim(c.level, run.policy) for name, c in certificate.bounds.items()
        )
        made["Series"] = (
            f"With {percent(certificate.confidence_level)} confidence, and a series of up to "
            f"{run.policy.series} frames in the place of each image: {'. Also, '.join(clauses)}."
        )
    return made


def counts(report: ReportData) -> Table:
    """A row for each bound that is claimed, from its limit to its worst subgroup."""
    found, run, site = report.findings, report.run, report.findings.prevalence
    calibration = run.classifier.graph.calibration
    units = sum(run.classifier.info.class_counts.values())
    calibrated = f"Calibration\n{units:,} {calibration.unit}s"
    evaluated, at_site = f"Evaluation\n{found.images:,} images", "At your\nclass mix"

    def of_bound(count: BoundCount, rate: Rate | None) -> dict[str, str]:
        cells = {"Limit": percent(count.level), calibrated: f"{count.failures:,}/{count.units:,}"}
        return cells | {evaluated: rate_text(rate, PAGE) if rate else ""}

    rows: dict[str, dict[str, str]] = defaultdict(dict)
    if run.certificate and found.served:
        rows["Answered"][calibrated] = share_text(run.certificate.accept_rate)
        rows["Answered"][evaluated] = share_text(found.served.answered)
    for name, count in run.claimed.items():
        rows[BOUNDS[name].title] = of_bound(count, found.served_bounds[name])
    if site:
        cells = {BOUNDS[name].title: share_text(s) for name, s in site.served_bounds(None).items()}
        if estimate := site.at(found.risk):
            cells |= estimate_cells(estimate, found.unit, PAGE)
        for title, cell in cells.items():
            rows[title][at_site] = cell
    for title, cell in _worst_subgroups(report).items():
        rows[title][_WORST] = cell
    if certificate := run.series_certificate:
        replayed = found.served_series
        rows["Series answered"] = {
            calibrated: f"{certificate.accept_rate:.2%}\n{certificate.mean_frames:.1f} frames",
            evaluated: f"{replayed.answered:.2%}\n{replayed.mean_frames:.1f} frames"
            if replayed
            else "",
        }
        for name, count in certificate.bounds.items():
            rate = replayed.bounds[name] if replayed else None
            rows[f"Series: {BOUNDS[name].title.lower()}"] = of_bound(count, rate)
    headings = ["Limit", calibrated, *[evaluated] * (not report.is_calibration), at_site, _WORST]
    headings = [each for each in headings if any(row.get(each) for row in rows.values())]
    return Table.of(
        {"": title} | {each: row.get(each, "") for each in headings} for title, row in rows.items()
    )


def _worst_subgroups(report: ReportData) -> dict[str, str]:
    def cell(name: str, rate: Rate) -> str:
        units = f"{rate.unit_count:,}/{rate.unit_total:,}" + " groups" * (found.unit == "group")
        return f"{short(name)}\n{units} ({PAGE.sign} {rate.upper_bound:.2%})"

    found, cells = report.findings, {}
    if not found.subgroups:
        return {}
    if least := least_answered(found):
        name, each = least
        cells["Answered"] = f"{short(name)}\n{each.answered:.2%} of {each.images:,}"
    for bound, limit in report.run.limits.items():
        worst = worst_subgroup(found, bound, limit)
        cells[BOUNDS[bound].title] = cell(*worst) if worst else "none in any"
    return cells


def class_mix(report: ReportData, most_rows: int | None = None) -> tuple[Table, list[str] | None]:
    """Each class's share of the images and of the answers, and a row for those that do not fit."""
    found, calibrated = report.findings, report.run.classifier.info.class_counts
    classes, names = found.classes, class_names(report.run)
    mixes = {"Calibration": [calibrated.get(c.name, 0) / sum(calibrated.values()) for c in classes]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / found.images for each in classes]
    if found.prevalence:
        mixes["Your mix"] = [found.prevalence.mix[each.name] for each in classes]
    answers = [each.false_labels.total for each in classes]
    mixes["Answers"] = [count / max(sum(answers), 1) for count in answers]

    def row(name: str, members: list[int]) -> list[str]:
        wrong = sum(classes[i].false_labels.count for i in members)
        given = sum(answers[i] for i in members)
        shares = (f"{sum(mix[i] for i in members):.1%}" for mix in mixes.values())
        return [name, *shares, f"{wrong:,}/{given:,}" if given else "-"]

    shown, others = list(range(len(classes))), None
    if most_rows and len(classes) > most_rows:
        shown.sort(key=lambda i: -max(mix[i] for mix in mixes.values()))
        shown, rest = shown[: most_rows - 1], shown[most_rows - 1 :]
        others = row(f"{len(rest):,} others, listed later", rest)
    return Table(["Class", *mixes, "Wrong"], [row(names[i], [i]) for i in shown]), others


def critical_images(found: Findings) -> Table:
    """What became of the truly critical images. The classes with the most misses come first."""

    def row(name: str, members: list[ClassResult]) -> dict[str, str]:
        def total(count: Callable[[ClassResult], int]) -> str:
            return f"{sum(map(count, members)):,}"

        labels = {
            "Truly": name,
            "Images": total(lambda each: each.images),
            "Right\nlabel": total(lambda each: each.errors.total - each.errors.count),
            "Other\ncritical label": total(lambda each: each.errors.count - each.missed),
            "Safe label:\nmissed": total(lambda each: each.missed),
            "No\nlabel": total(lambda each: each.images - each.errors.total),
        }
        calls = sum((Counter(each.calls or {}) for each in members), Counter[str]())
        return labels | {
            f"Called\n{call}": f"{calls[call]:,}" for call in get_args(Call) if found.triage
        }

    critical = sorted((c for c in found.classes if c.critical), key=_misses, reverse=True)
    rows = [row(each.name, [each]) for each in critical[: _MOST_CRITICAL_ROWS - 1]]
    if len(critical) > 1:
        rows.append(row(f"All {len(critical):,} critical classes", critical))
    return Table.of(rows)


def _misses(each: ClassResult) -> int:
    return each.missed + (each.calls["clear"] if each.calls else 0)


def screening(found: Findings) -> str:
    """What a call of triage means, at the site's mix if it is known."""
    site = found.prevalence.triage if found.prevalence else None
    if (figures := site or found.triage) is None:
        return ""
    where = "At your class mix" if site else "Here"
    words = [f"{where}, {figures.prevalence:.1%} of images are critical."]
    if npv := figures.npv:
        words.append(
            f"Triage clears {figures.calls['clear']:.1%}, of which {1 - npv.value:.1%} are "
            f"critical (up to {1 - npv.low:.1%})."
        )
    if ppv := figures.ppv:
        words.append(
            f"It calls {figures.calls['urgent']:.1%} urgent, of which {ppv.value:.1%} are "
            f"critical (at least {ppv.low:.1%})."
        )
    return " ".join(words)


def workload(found: Findings) -> dict[str, list[str]]:
    """How many of 1,000 images get each action and each reason, here and at the site's mix."""
    mixes = [found.decisions, *([found.prevalence.decisions] if found.prevalence else [])]
    cells: dict[str, list[str]] = {}
    for name, share in (item for mix in mixes for item in (mix.actions | mix.reasons).items()):
        cells.setdefault(name, []).append("<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}")
    return cells

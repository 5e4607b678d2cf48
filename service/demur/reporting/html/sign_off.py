"""The words and tables on page one of the report."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable
from typing import get_args

from demur.evaluation.breakdown import Breakdown
from demur.evaluation.results import ClassResult, Findings
from demur.reporting.bundle_tables import Table
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData
from demur.schema.answer import Call
from demur.schema.manifest import Manifest

_LONGEST_USE = 330
_MOST_CRITICAL_ROWS = 4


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


def class_mix(report: ReportData, most_rows: int | None = None) -> tuple[Table, list[str] | None]:
    """Each class's share of the images and of the answers, and a row for those that do not fit."""
    found, calibrated = report.findings, report.run.classifier.info.class_counts
    part, names = report.breakdowns[0], class_names(report.run)
    classes = part.classes
    mixes = {"Calibration": [calibrated.get(c.name, 0) / sum(calibrated.values()) for c in classes]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / part.cases for each in classes]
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


def critical_cases(part: Breakdown) -> Table:
    """What became of the truly critical cases. The classes with the most misses come first."""

    def row(name: str, members: list[ClassResult]) -> dict[str, str]:
        def total(count: Callable[[ClassResult], int]) -> str:
            return f"{sum(map(count, members)):,}"

        labels = {
            "Truly": name,
            part.what.capitalize(): total(lambda each: each.images),
            "Right\nlabel": total(lambda each: each.errors.total - each.errors.count),
            "Other\ncritical label": total(lambda each: each.errors.count - each.missed),
            "Safe label:\nmissed": total(lambda each: each.missed),
            "No\nlabel": total(lambda each: each.images - each.errors.total),
        }
        calls = sum((Counter(each.calls or {}) for each in members), Counter[str]())
        return labels | {
            f"Called\n{call}": f"{calls[call]:,}" for call in get_args(Call) if calls_made
        }

    critical = sorted((c for c in part.classes if c.critical), key=_misses, reverse=True)
    calls_made = any(each.calls for each in critical)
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

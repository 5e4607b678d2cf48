"""The tables on page one of the report."""

import re
import textwrap
from collections.abc import Callable

from demur.evaluation.concerns import least_answered, worst_subgroup
from demur.evaluation.results import ClassResult, Findings, Rate
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Table
from demur.reporting.evaluation_tables import PAGE, estimate_cells, rate_text, share_text
from demur.reporting.html.charts import short
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData
from demur.schema.manifest import Manifest
from demur.text import percent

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


def counts(report: ReportData) -> Table:
    """A row for each bound of the served rule, from its limit to its worst subgroup."""
    found, run = report.findings, report.run
    served = run.certificate
    assert served is not None
    titles = {name: BOUNDS[name].title for name in run.limits}
    calibration = {titles[n]: f"{c.failures:,}/{c.units:,}" for n, c in served.bounds.items()}
    columns = {
        "Limit": {titles[name]: percent(limit) for name, limit in run.limits.items()},
        f"Calibration\n{served.units:,} {served.unit}s": calibration
        | {"Answered": share_text(served.accept_rate)},
    }
    if not report.is_calibration:
        cells = {titles[name]: rate_text(rate, PAGE) for name, rate in found.served_bounds.items()}
        answered = {"Answered": share_text(found.decisions.actions["accept"])}
        columns[f"Evaluation\n{found.images:,} images"] = cells | answered
    if found.prevalence and (estimate := found.prevalence.at(found.risk)):
        columns["At your\nclass mix"] = estimate_cells(estimate, found.unit, PAGE)
    if found.subgroups:
        columns["Worst subgroup"] = _worst_subgroups(report)
    return Table.of(
        {"": title} | {heading: cells.get(title, "") for heading, cells in columns.items()}
        for title in ["Answered", *titles.values()]
    )


def _worst_subgroups(report: ReportData) -> dict[str, str]:
    def cell(name: str, rate: Rate) -> str:
        units = f"{rate.unit_count:,}/{rate.unit_total:,}" + " groups" * (found.unit == "group")
        return f"{short(name)}\n{units} ({PAGE.sign} {rate.upper_bound:.2%})"

    found, cells = report.findings, {}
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

        return {
            "Truly": name,
            "Images": total(lambda each: each.images),
            "Right\nlabel": total(lambda each: each.errors.total - each.errors.count),
            "Other\ncritical label": total(lambda each: each.errors.count - each.missed),
            "Safe label:\nmissed": total(lambda each: each.missed),
            "No\nlabel": total(lambda each: each.images - each.errors.total),
        }

    critical = sorted((c for c in found.classes if c.critical), key=lambda each: -each.missed)
    rows = [row(each.name, [each]) for each in critical[: _MOST_CRITICAL_ROWS - 1]]
    if len(critical) > 1:
        rows.append(row(f"All {len(critical):,} critical classes", critical))
    return Table.of(rows)


def workload(found: Findings) -> dict[str, list[str]]:
    """How many of 1,000 images get each action and each reason, here and at the site's mix."""
    mixes = [found.decisions, *([found.prevalence.decisions] if found.prevalence else [])]
    cells: dict[str, list[str]] = {}
    for name, share in (item for mix in mixes for item in (mix.actions | mix.reasons).items()):
        cells.setdefault(name, []).append("<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}")
    return cells

"""The tables after page one: what the answers consist of, and what becomes of critical cases."""

import numpy as np

from demur.evaluation.results import Findings
from demur.policy.bounds.critical_misses import CriticalMisses
from demur.reporting.bundle_tables import Table
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData
from demur.schema.arrays import Bools


def class_mix(report: ReportData) -> Table:
    """Each class's share of the images and of the answers."""
    found, calibrated = report.findings, report.run.classifier.info.class_counts
    part, names = found.parts[0], map(class_names(report.run).__getitem__, report.run.order)
    classes = part.classes
    mixes = {"Calibration": [calibrated.get(c.name, 0) / sum(calibrated.values()) for c in classes]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / part.images for each in classes]
    if found.prevalence:
        mixes["Your mix"] = [found.prevalence.mix[each.name] for each in classes]
    answers = [each.false_labels.total for each in classes]
    mixes["Answers"] = [count / max(sum(answers), 1) for count in answers]

    wrong = [f"{c.false_labels.count:,}/{c.false_labels.total:,}" for c in classes]
    shares = ([f"{share:.1%}" for share in mix] for mix in mixes.values())
    return Table(["Class", *mixes, "Wrong"], [*zip(names, *shares, wrong, strict=True)])


def critical_cases(report: ReportData) -> Table:
    """What became of the truly critical cases. The classes with the most misses come first."""
    cases, classes = report.run.served[0], report.run.classes
    made = cases.outcomes
    _, missed = CriticalMisses().count(made)
    right = "Close critical\nlabel" if cases.policy.within else "Right\nlabel"
    fates = {
        cases.kind.capitalize(): made.within(None),
        right: made.accepted & ~made.wrong & ~missed,
        "Other\ncritical label": made.accepted & made.wrong & ~missed,
        "Safe label:\nmissed": missed,
        "No\nlabel": ~made.accepted,
    }

    def row(name: str, members: Bools) -> dict[str, str]:
        counts = {title: int(np.sum(marked & members)) for title, marked in fates.items()}
        calls = made.calls(members).items() if cases.triage else ()
        counts |= {f"Called\n{call}": count for call, count in calls}
        return {"Truly": name} | {title: f"{count:,}" for title, count in counts.items()}

    critical = {classes[index]: made.labels == index for index in np.flatnonzero(made.critical)}
    names = sorted(critical, key=lambda name: -np.sum(critical[name] & (missed | made.cleared)))
    rows = [row(name, critical[name]) for name in names]
    if len(names) > 1:
        rows.append(row(f"All {len(names):,} critical classes", made.truly_critical))
    return Table.of(rows)


def workload(found: Findings) -> dict[str, list[str]]:
    """How many of 1,000 images get each action and each reason, here and at the site's mix."""
    mixes = [found.decisions, *([found.prevalence.decisions] if found.prevalence else [])]
    cells: dict[str, list[str]] = {}
    for name, share in (item for mix in mixes for item in (mix.actions | mix.reasons).items()):
        cells.setdefault(name, []).append("<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}")
    return cells

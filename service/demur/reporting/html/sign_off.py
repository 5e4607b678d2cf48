"""The tables on page one of the report."""

from demur.evaluation.results import Findings
from demur.policy.bounds import BOUNDS
from demur.reporting.bundle_tables import Table
from demur.reporting.evaluation_tables import estimate_cells, rate_cells, share_text
from demur.reporting.html.matrices import class_names
from demur.reporting.html.report_data import ReportData


def counts(report: ReportData, sign: str) -> Table:
    """Each bound of the served certificate: in calibration, as evaluated, and at the site's mix."""
    found, served = report.findings, report.run.certificate
    assert served is not None
    title = f"Calibration, {served.units:,} {served.unit}s"
    cells = {BOUNDS[name].title: f"{c.failures:,}/{c.units:,}" for name, c in served.bounds.items()}
    rows = [{"": title, "Answered": share_text(served.accept_rate)} | cells]
    for result in found.certificates:
        if result.risk == served.risk and not report.is_calibration:
            title, cells = f"Evaluation, {found.images:,} images", rate_cells(result.bounds, sign)
            rows.append({"": title, "Answered": share_text(result.answered)} | cells)
    for estimate in found.prevalence.certificates if found.prevalence else []:
        if estimate.risk == served.risk:
            rows.append({"": "At your class mix"} | estimate_cells(estimate, sign))
    return Table.of(rows)


def class_mix(report: ReportData, most_rows: int | None = None) -> tuple[Table, list[str] | None]:
    """Each class's share wherever it is known, and a row that sums those that do not fit."""
    found, calibrated = report.findings, report.run.classifier.graph.calibration.class_counts
    classes, names = found.classes, class_names(report.run)
    mixes = {"Calibration": [count / sum(calibrated) for count in calibrated]}
    if not report.is_calibration:
        mixes["Evaluated"] = [each.images / found.images for each in classes]
    if found.prevalence:
        mixes["Your mix"] = list(found.prevalence.mix.values())

    def row(name: str, members: list[int]) -> list[str]:
        return [name, *(f"{sum(mix[i] for i in members):.1%}" for mix in mixes.values())]

    shown, others = list(range(len(classes))), None
    if most_rows and len(classes) > most_rows:
        shown.sort(key=lambda i: (not classes[i].critical, -max(m[i] for m in mixes.values())))
        shown, rest = shown[: most_rows - 1], shown[most_rows - 1 :]
        others = row(f"{len(rest):,} others, listed later", rest)
    return Table(["Class", *mixes], [row(names[i], [i]) for i in shown]), others


def workload(found: Findings) -> dict[str, list[str]]:
    """How many of 1,000 images get each action and each reason, here and at the site's mix."""
    mixes = [found.decisions, *([found.prevalence.decisions] if found.prevalence else [])]
    cells: dict[str, list[str]] = {}
    for name, share in (item for mix in mixes for item in (mix.actions | mix.reasons).items()):
        cells.setdefault(name, []).append("<1" if 0 < share < 0.001 else f"{share * 1000:,.0f}")
    return cells

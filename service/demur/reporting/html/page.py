"""The whole report, in reading order."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from demur.reporting import bundle_tables, evaluation_tables
from demur.reporting.html import curves, matrices
from demur.reporting.html.blocks import class_name, section, table, tabulated
from demur.reporting.html.markup import Content, Markup, tag
from demur.reporting.html.report_data import ReportData
from demur.reporting.html.sign_off import MIX_ROWS, class_mix, sign_off_page
from demur.reporting.html.thumbnails import accepted_errors
from demur.schema.errors import DemurError

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(report: ReportData, file: Path) -> None:
    page = _page(report)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A file name need not be valid Unicode.
        file.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise DemurError(f"Cannot write the report to {file}: {error.strerror}.") from error


def _page(report: ReportData) -> str:
    found = report.findings
    style = files("demur.reporting.html").joinpath("report.css").read_text(encoding="utf-8")
    # Printed on every page, so that a loose sheet still says what it belongs to.
    origin = ", on its calibration split" if report.is_calibration else ""
    style += f':root {{ --footer: "Model version {found.version}{origin}" }}'
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{found.model} {found.version}: sign-off report"),
        tag("style", Markup(style)),
    )
    body = tag("body", sign_off_page(report), tag("div", _details(report), class_="sheet"))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _details(report: ReportData) -> Iterator[Content]:
    found = report.findings
    yield tabulated(
        evaluation_tables.overview(found),
        curves.risk_coverage(report),
        curves.reliability(report),
    )
    if found.against:
        yield tabulated(evaluation_tables.changes(found.against))
    yield _certificates(report)
    if not report.is_calibration:  # Its verdicts would only repeat the certificates.
        yield tabulated(evaluation_tables.certificates(found))
    for each in evaluation_tables.reweighted(found):
        yield tabulated(each)
    yield tabulated(evaluation_tables.classes(found))
    if len(found.classes) > MIX_ROWS:
        yield _whole_class_mix(report)
    yield matrices.confusion_matrix(report)
    yield tabulated(evaluation_tables.deferral(found), curves.critical_misses(report))
    yield matrices.signatures(report)
    yield _foreign_images(report)
    yield accepted_errors(report)
    yield _about(report)


def _certificates(report: ReportData) -> Markup:
    certificates = report.run.classifier.info.certificates
    return section(
        "Certificates, from the calibration split",
        table(*bundle_tables.certificate_table(certificates)) if certificates else None,
        note=" ".join(bundle_tables.shortfalls(report.bundle, report.findings.precision)),
    )


def _whole_class_mix(report: ReportData) -> Markup:
    mixes = class_mix(report)
    rows = [
        [class_name(each), *(f"{share:.1%}" for share in shares)]
        for each, *shares in zip(report.findings.classes, *mixes.values(), strict=True)
    ]
    return section("The whole class mix", table(["Class", *mixes], rows))


def _foreign_images(report: ReportData) -> Markup | None:
    measured, histograms = evaluation_tables.ood(report.findings), curves.ood_histograms(report)
    if report.foreign:
        return tabulated(measured, histograms)
    note = "No foreign images were tried. demur evaluate --ood NAME=DIR adds them."
    if not histograms:
        note = f"This model has no out-of-distribution score. {note}"
    return section(measured.title, tag("div", histograms, class_="charts"), note=note)


def _about(report: ReportData) -> Markup:
    manifest = report.bundle.manifest
    notes = manifest.provenance.get("notes")
    return section(
        "About the model",
        tag("p", bundle_tables.preprocessing_note(manifest.preprocessing)),
        (tag("p", str(note)) for note in notes) if isinstance(notes, list) else None,
        table(
            *bundle_tables.source_table(report.run.classifier.graph.tuning),
            kind="table words",
        ),
    )

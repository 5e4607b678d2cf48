"""Write the report. `templates/report.html` has its words and their order."""

from datetime import date
from pathlib import Path

from demur.reporting import bundle_tables, evaluation_tables, rule_tables
from demur.reporting.html import curves, matrices, sign_off
from demur.reporting.html.headline import headline
from demur.reporting.html.report_data import ReportData
from demur.reporting.html.thumbnails import accepted_errors
from demur.reporting.templating import render
from demur.schema.errors import DemurError


def write_report(report: ReportData, file: Path) -> None:
    page = render(
        "report.html",
        report=report,
        today=date.today(),
        thumbnails=list(accepted_errors(report.run, report.pictured)) if report.pictured else [],
        bundle_tables=bundle_tables,
        rules=rule_tables,
        tables=evaluation_tables,
        curves=curves,
        matrices=matrices,
        sign_off=sign_off,
        headline=headline(report),
    )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A file name need not be valid Unicode.
        file.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise DemurError(f"Cannot write the report to {file}: {error.strerror}.") from error

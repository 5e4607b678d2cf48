"""Write the report. `templates/report.html` has its words and their order."""

import shutil
from contextlib import suppress
from datetime import date
from pathlib import Path
from uuid import uuid4

from demur.reporting import bundle_tables, evaluation_tables, rule_tables
from demur.reporting.html import curves, matrices, page_one, tallies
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
        page_one=page_one,
        tallies=tallies,
    )
    # The old report may be a signed one, so it stays until the new one is whole.
    target = file.resolve()
    draft = target.with_name(f".{uuid4().hex}.html")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # A file name need not be valid Unicode.
        draft.write_text(page, encoding="utf-8", errors="replace")
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise DemurError(f"Cannot write the report to {file}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()

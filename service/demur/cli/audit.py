"""`demur audit`."""

from collections.abc import Callable

import typer

from demur.cli.command import command
from demur.cli.options import EXIT_NOT_CERTIFIED, Json
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur.monitoring.audit import AuditReport
from demur.workflows import audit as workflow

_VERDICTS = {
    "confirmed": "Confirmed: the live risk is within the certified one.",
    "inconclusive": "Inconclusive: these labels neither confirm nor refute the certificate.",
    "refuted": "Refuted: the live risk is above the certified one. Recalibrate, or roll back.",
}


@command(
    workflow.audit,
    logs="What demur serve --decision-log wrote.",
    sample="Write a random sample of accepted answers to this CSV.",
    labels="Read that CSV back, labelled, and report the risk.",
    referred="Write the referred cases to this CSV.",
    size="Of the sample.",
    seed="Fixes the sample.",
    images="A folder in which to find each case's file. May be repeated.",
    model="Only answers of this model.",
    version="Only answers of this version.",
    risk="Only answers under the certificate for this risk.",
    source="Only answers from this source.",
    since="Only answers from this time on; UTC by default.",
)
def audit(run: Callable[[], AuditReport | None], as_json: Json = False) -> None:
    """Check a certificate against labelled live traffic. If it fails, the exit code is 3."""
    if report := run():
        (show_json if as_json else _show)(report)
        if report.verdict == "refuted":
            raise typer.Exit(EXIT_NOT_CERTIFIED)


def _show(report: AuditReport) -> None:
    if report.mistakes:
        rows = [[each.id, each.answered, each.truth] for each in report.mistakes]
        show_section("Wrong answers", (["Id", "Answered", "Truth"], rows))
    show_section(
        f"{report.model} {report.version}, certified at {report.certified_risk:.2%}",
        note=f"{report.errors:,} of {report.labelled:,} labelled answers are wrong "
        f"({report.risk:.2%}). The live risk is at least {report.lower_bound:.2%} and at most "
        f"{report.upper_bound:.2%}, each with {report.confidence_level:.0%} confidence.",
    )
    if unlabelled := report.sampled - report.labelled:
        show_section(
            note=f"{unlabelled:,} of the {report.sampled:,} cases drawn have no label. The upper "
            "bound counts them as wrong, and the lower one as right."
        )
    if report.unit == "group":
        show_section(note="The certificate weighs each group alike, and this audit each image.")
    show_section(note=_VERDICTS[report.verdict])

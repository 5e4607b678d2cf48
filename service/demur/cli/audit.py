"""`demur audit`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import jobs
from demur.cli.output import show_json
from demur.cli.tables import show_section

if TYPE_CHECKING:
    from demur.monitoring.audit import AuditReport

_VERDICTS = {
    "confirmed": "Confirmed: the live risk is within the certified one.",
    "inconclusive": "Inconclusive: these labels neither confirm nor refute the certificate.",
    "refuted": "Refuted: the live risk is above the certified one. Recalibrate, or roll back.",
}


def _only(help: str, **rules: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Which answers", **rules)


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like 2026-03-31 or 2026-03-31T14:00.") from None


def audit(
    logs: Annotated[list[Path], typer.Argument(help="What demur serve --decision-log wrote.")],
    sample: Annotated[
        Path | None, typer.Option(help="Write a random sample of accepted answers to this CSV.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Read that CSV back, labelled, and report the risk.")
    ] = None,
    referred: Annotated[
        Path | None, typer.Option(help="Write the referred cases to this CSV.")
    ] = None,
    size: Annotated[int, typer.Option(help="Of the sample.")] = 300,
    seed: Annotated[int, typer.Option(help="Fixes the sample.")] = 0,
    images: Annotated[
        list[Path] | None, typer.Option(help="A folder in which to find each case's file.")
    ] = None,
    model: Annotated[str | None, _only("Of this model.")] = None,
    version: Annotated[str | None, _only("Of this version.")] = None,
    risk: Annotated[float | None, _only("Under the certificate for this risk.")] = None,
    source: Annotated[str | None, _only("From this source.")] = None,
    since: Annotated[
        datetime | None, _only("From this time on; UTC by default.", parser=_moment, metavar="TIME")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check a certificate against labelled live traffic. If it fails, the exit code is 3."""
    from demur.workflows.audit import audit

    if report := jobs.run(audit, locals()):
        (show_json if as_json else _show)(report)
        if report.verdict == "refuted":
            raise typer.Exit(jobs.EXIT_NOT_CERTIFIED)


def _show(report: "AuditReport") -> None:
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

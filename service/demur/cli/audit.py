"""`demur audit`."""

from collections.abc import Callable

import typer

from demur.claims.binomial import DELTA
from demur.cli.command import command
from demur.cli.options import EXIT_NOT_CERTIFIED, Json
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur.monitoring.audit import AuditReport, BoundAudit
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Bound
from demur.text import too_far
from demur.workflows import audit as workflow

_VERDICTS = {
    "confirmed": "Confirmed: the live {} is within the certified one.",
    "inconclusive": "Inconclusive: these labels neither confirm nor refute the certificate.",
    "refuted": "Refuted: the live {} is above the certified one. Recalibrate, or roll back.",
}


@command(
    workflow.audit,
    logs="What demur serve --decision-log wrote.",
    sample="Write a random sample of accepted answers to this CSV.",
    labels="Read that CSV back, labelled, and report the risk.",
    referred="Write the referred cases to this CSV.",
    critical="The model's critical classes. The sample then has withheld answers too, and also "
    "tests critical misses and triage.",
    series="Audit the verdicts on whole series, and not single images.",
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
        if report.is_refuted:
            raise typer.Exit(EXIT_NOT_CERTIFIED)


def _show(report: AuditReport) -> None:
    if report.mistakes:
        rows = [[each.id, each.answered, each.truth] for each in report.mistakes]
        show_section("Wrong answers", (["Id", "Answered", "Truth"], rows))
    graded = f"A label counts as misclassified if it is {too_far(report.within)}."
    show_section(f"{report.model} {report.version}", note=graded if report.within else "")
    for stratum, bounds in [("", report.bounds), *report.strata.items()]:
        for name, found in bounds.items():
            _show_bound(found, BOUNDS[name], f" in {stratum}" if stratum else "")
    if report.unit == "group" and not report.of_series:
        show_section(note="The certificate weighs each group alike, and this audit each image.")


def _show_bound(bound: BoundAudit, kind: Bound, where: str) -> None:
    failed, name = f"{kind.population} cases were {kind.failed}", kind.level_name
    show_section(
        f"{kind.title}{where}, certified at {bound.certified_risk:.2%}",
        note=f"{bound.errors:,} of {bound.labelled:,} {failed} ({bound.risk:.2%}). The live {name} "
        f"is at least {bound.lower_bound:.2%} and at most {bound.upper_bound:.2%}, each with "
        f"{1 - DELTA:.0%} confidence.",
    )
    if unlabelled := bound.sampled - bound.labelled:
        show_section(
            note=f"{unlabelled:,} of the {bound.sampled:,} cases that may count have no label. The "
            "upper bound assumes the worst of them, and the lower one the best."
        )
    show_section(note=_VERDICTS[bound.verdict].format(name))

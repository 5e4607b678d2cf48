"""`demur audit`."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from demur.cli import options
from demur.cli.output import say, warn
from demur.cli.tables import csv_writer, show_heading, show_table, show_text
from demur.schema.decision_log import DecisionRecord
from demur.schema.errors import UsageError

if TYPE_CHECKING:
    from demur.monitoring.audit import AuditReport, Case

_WHICH_IMAGE = ("file", "id", "time", "source", "image_sha256")
_VERDICTS = {
    "confirmed": "Confirmed: the live risk is within the certified one.",
    "inconclusive": "Inconclusive: these labels neither confirm nor refute the certificate.",
    "refuted": "Refuted: the live risk is above the certified one. Recalibrate, or roll back.",
}


def _only(help: str, **rules: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Which answers", **rules)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not like 2026-03-31 or 2026-03-31T14:00.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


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
    size: Annotated[int, typer.Option(min=1, help="Of the sample.")] = 300,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the sample.")] = 0,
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
    from demur.monitoring.audit import accepted, assess, draw
    from demur.monitoring.audit_sheet import read_sheet
    from demur.monitoring.decision_log import read_logs

    if [sample, labels, referred].count(None) != 2:
        raise UsageError("Choose one of --sample FILE.csv, --labels FILE.csv, --referred FILE.csv.")
    if (target := sample or referred) and target.exists():
        raise UsageError(f"{target} exists, and may hold someone's labels. Choose another name.")

    def is_wanted(record: DecisionRecord) -> bool:
        guarantee = record.answer.guarantee
        return (
            model in (None, record.model)
            and version in (None, record.version)
            and risk in (None, guarantee and guarantee.risk)
            and source in (None, record.source)
            and (since is None or record.time >= since)
        )

    records = filter(is_wanted, read_logs(dict.fromkeys(logs), warn=warn))
    if sample:
        _write_sample(sample, draw(accepted(records), size=size, seed=seed), images)
    elif referred:
        _write_referred(referred, records, images)
    elif labels:
        labelled, sampled = read_sheet(labels, accepted(records))
        report = assess(labelled, sampled=sampled)
        if as_json:
            typer.echo(report.model_dump_json(indent=2, ensure_ascii=True))
        else:
            _show(report)
        if report.verdict == "refuted":
            raise typer.Exit(options.EXIT_NOT_CERTIFIED)


def _write_sample(file: Path, cases: list["Case"], images: list[Path] | None) -> None:
    """The model's answers stay out of it, so that they cannot sway whoever labels."""
    from demur.monitoring.audit_sheet import KEY_COLUMN, NO_CLASS, case_name
    from demur.policy.binomial import max_errors, min_units

    files, size = _by_hash(images), len(cases)
    rows = [
        [case_name(case, number=number, size=size), None, *_which_image(case.record, files)]
        for number, case in enumerate(cases, 1)
    ]
    _write(file, [KEY_COLUMN, "label", *_WHICH_IMAGE], rows)
    if images and (lost := sum(case.record.image_sha256 not in files for case in cases)):
        warn(f"{lost:,} of the cases have no file under --images. Find them by id or time.")
    classes = ", ".join(cases[0].record.answer.probabilities)
    say(f"Wrote {size:,} cases to {file}. Label each as {classes} or {NO_CLASS}.")
    risk = cases[0].claim.risk
    if (allowed := max_errors(units=size, risk=risk)) >= 0:
        say(f"They confirm a risk of {risk:g} if at most {allowed} of the answers are wrong.")
    else:
        warn(f"It takes {min_units(risk=risk)} cases to confirm a risk of {risk:g}.")


def _write_referred(
    file: Path, records: Iterable[DecisionRecord], images: list[Path] | None
) -> None:
    files = _by_hash(images)
    rows = [
        [*_which_image(r, files), r.model, r.version, r.answer.best_guess, "|".join(d.reasons)]
        for r in records
        if (d := r.answer.decision).action == "refer"
    ]
    _write(file, [*_WHICH_IMAGE, "model", "version", "best_guess", "reasons"], rows)
    say(f"Wrote {len(rows):,} referred cases to {file}.")


def _by_hash(folders: list[Path] | None) -> dict[str, str]:
    from demur.datasets import find_images

    files = find_images(folders or [])
    return {hashlib.sha256(file.read_bytes()).hexdigest(): str(file) for file in files}


def _which_image(record: DecisionRecord, files: dict[str, str]) -> list[str | None]:
    time = record.time.isoformat(timespec="seconds")
    return [files.get(record.image_sha256), record.id, time, record.source, record.image_sha256]


def _write(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("x", encoding="utf-8-sig", newline="") as text:  # Excel needs the mark.
        write = csv_writer(text)
        for row in (header, *rows):
            write(row)


def _show(report: "AuditReport") -> None:
    if report.mistakes:
        show_heading("Wrong answers")
        rows = [[each.id, each.answered, each.truth] for each in report.mistakes]
        show_table(["Id", "Answered", "Truth"], rows)
    show_heading(f"{report.model} {report.version}, certified at {report.certified_risk:.2%}")
    show_text(
        f"{report.errors:,} of {report.labelled:,} labelled answers are wrong ({report.risk:.2%}). "
        f"The live risk is at least {report.lower_bound:.2%} and at most {report.upper_bound:.2%}, "
        f"each with {report.confidence_level:.0%} confidence."
    )
    if unlabelled := report.sampled - report.labelled:
        show_text(
            f"{unlabelled:,} of the {report.sampled:,} cases drawn have no label. The upper bound "
            "counts them as wrong, and the lower one as right."
        )
    if report.unit == "group":
        show_text("The certificate weighs each group alike, where this audit weighs each image.")
    show_text(_VERDICTS[report.verdict])

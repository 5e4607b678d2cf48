"""`demur drift`."""

from collections.abc import Callable

import typer

from demur.cli.command import command
from demur.cli.options import EXIT_NOT_CERTIFIED, Json
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur.monitoring.drift import DriftReport
from demur.policy.drift import WINDOW
from demur.schema.errors import DatasetError
from demur.workflows import drift as workflow

_QUIET = "No drift. That does not confirm the certificate: only labels do. See demur audit."
_CAUSES = {
    "unfamiliar_images": "Too many of these images look unlike the calibration set.",
    "class_mix": "The class mix is not that of the calibration set.",
}
_REMEDY = (
    "The certificate does not cover these images. Undo what changed, or label a random sample of "
    "them as DATA."
)


@command(workflow.drift)
def drift(run: Callable[[], DriftReport], as_json: Json = False) -> None:
    """Say whether unlabelled images are like the calibration set. If not, the exit code is 3."""
    report = run()
    (show_json if as_json else _show)(report)
    if report.verdict == "too_few_images":
        remedy = "Most of these are foreign, though." if report.advice else "Add more."
        raise DatasetError(f"A verdict needs {WINDOW} images, not {report.images}. {remedy}")
    if report.verdict == "drift":
        raise typer.Exit(EXIT_NOT_CERTIFIED)


def _show(report: DriftReport) -> None:
    accepted = report.accept_rate
    rows = [
        ["OOD p-value <= 0.05", f"{report.low_p_share:.1%}", "", f"at most {report.limit:.1%}"],
        ["Flagged as foreign", f"{report.flag_rate:.1%}", "", ""],
        ["Stopped by the gates", f"{report.stop_rate:.1%}", "", ""],
        ["Accepted", f"{accepted.now:.1%}", f"{accepted.calibration:.1%}", ""],
    ]
    for name, each in report.class_mix.items():
        outside = "" if each.low <= each.now <= each.high else ": outside"
        limits = f"{each.low:.1%} to {each.high:.1%}{outside}"
        rows.append([f"Guessed {name}", f"{each.now:.1%}", f"{each.calibration:.1%}", limits])
    header = ["", "Now", "Calibration", "Limit"]
    if report.verdict == "too_few_images":  # Fewer images cross the limits by chance.
        header, rows = header[:-1], [row[:-1] for row in rows]
    note = _QUIET if report.verdict == "quiet" else ""
    if report.advice:
        found = ["Drift."] if report.causes else []
        note = " ".join([*found, *map(_CAUSES.__getitem__, report.causes), _REMEDY])
        note += f"\n\nNext: {report.advice}"
    title = f"{report.model} {report.version} on {report.images:,} images"
    show_section(title, (header, rows), note)

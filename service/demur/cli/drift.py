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

_VERDICTS = {
    "quiet": "No drift. That does not confirm the certificate: only labels do. See demur audit.",
    "drift": "Drift. These images are not like the calibration set, so the certificate does not "
    "cover them. Undo what changed, or label a random sample and run demur calibrate.",
}


@command(workflow.drift)
def drift(run: Callable[[], DriftReport], as_json: Json = False) -> None:
    """Say whether unlabelled images are like the calibration set. If not, the exit code is 3."""
    report = run()
    (show_json if as_json else _show)(report)
    if report.verdict == "too_few_images":
        raise DatasetError(f"A verdict needs {WINDOW} images, not {report.images}. Add more.")
    if report.verdict == "drift":
        raise typer.Exit(EXIT_NOT_CERTIFIED)


def _show(report: DriftReport) -> None:
    shares = {"Accepted": report.accept_rate}
    shares |= {f"Class {name}": share for name, share in report.class_mix.items()}
    rows = [
        ["OOD p-value <= 0.05", f"{report.low_p_share:.1%}", f"at most {report.limit:.1%}"],
        ["Flagged as foreign", f"{report.flag_rate:.1%}", ""],
        *([name, f"{s.now:.1%}", f"{s.calibration:.1%}"] for name, s in shares.items()),
    ]
    title = f"{report.model} {report.version} on {report.images:,} images"
    show_section(title, (["", "Now", "Expected"], rows), _VERDICTS.get(report.verdict, ""))

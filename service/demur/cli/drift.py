"""`demur drift`."""

from typing import TYPE_CHECKING

import typer

from demur.cli import jobs, options
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur.schema.errors import DatasetError

if TYPE_CHECKING:
    from demur.monitoring.drift import DriftReport

_VERDICTS = {
    "quiet": "No drift. That does not confirm the certificate: only labels do. See demur audit.",
    "drift": "Drift. These images are not like the calibration set, so the certificate does not "
    "cover them. Undo what changed, or label a random sample and run demur calibrate.",
}


def drift(
    model: options.Model,
    images: options.Images,
    as_json: options.Json = False,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Say whether unlabelled images are like the calibration set. If not, the exit code is 3."""
    from demur.policy.drift import WINDOW
    from demur.workflows.drift import drift

    report = jobs.run(drift, locals())
    (show_json if as_json else _show)(report)
    if report.verdict == "too_few_images":
        raise DatasetError(f"A verdict needs {WINDOW} images, not {report.images}. Add more.")
    if report.verdict == "drift":
        raise typer.Exit(jobs.EXIT_NOT_CERTIFIED)


def _show(report: "DriftReport") -> None:
    shares = {"Accepted": report.accept_rate}
    shares |= {f"Class {name}": share for name, share in report.class_mix.items()}
    rows = [
        ["OOD p-value <= 0.05", f"{report.low_p_share:.1%}", f"at most {report.limit:.1%}"],
        ["Flagged as foreign", f"{report.flag_rate:.1%}", ""],
        *([name, f"{s.now:.1%}", f"{s.calibration:.1%}"] for name, s in shares.items()),
    ]
    title = f"{report.model} {report.version} on {report.images:,} images"
    show_section(title, (["", "Now", "Expected"], rows), _VERDICTS.get(report.verdict, ""))

"""`demur drift`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from demur.cli import options
from demur.cli.output import progress, warn
from demur.schema.errors import DatasetError, DemurError

if TYPE_CHECKING:
    from demur.inference.task import AnswerDict
    from demur.monitoring.drift import DriftReport

_VERDICTS = {
    "quiet": "No drift. That does not confirm the certificate: only labels do. See demur audit.",
    "drift": "Drift. These images are not like the calibration set, so the certificate does not "
    "cover them. Undo what changed, or label a random sample and run demur calibrate.",
}


def drift(
    model: options.Model,
    images: options.Images,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Say whether unlabelled images are like the calibration set. If not, the exit code is 3."""
    from demur.datasets import find_images
    from demur.inference.classifier import Classifier
    from demur.inference.files import answer_files
    from demur.inference.graph_choice import RuntimeChoice
    from demur.inference.opening import open_model
    from demur.monitoring.drift import measure_drift
    from demur.policy.drift import WINDOW

    classifier = open_model(model, RuntimeChoice(runtime, device, precision)).require(Classifier)
    files = list(dict.fromkeys(find_images(images)))

    def answers() -> Iterator["AnswerDict"]:
        with progress("Scoring", len(files)) as advance:
            for file, result in answer_files(
                classifier, files, certificate=classifier.certificate(), channels=None, frame=None
            ):
                advance(1)
                if isinstance(result, DemurError):
                    warn(f"{file} is left out: {result}")
                else:
                    yield result

    report = measure_drift(classifier, answers())
    if as_json:
        typer.echo(report.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _show(report)
    if report.verdict == "too_few_images":
        raise DatasetError(f"A verdict needs {WINDOW} images, not {report.images}. Add more.")
    if report.verdict == "drift":
        raise typer.Exit(options.EXIT_NOT_CERTIFIED)


def _show(report: "DriftReport") -> None:
    from demur.cli.tables import show_heading, show_table, show_text

    shares = {"Accepted": report.accept_rate}
    shares |= {f"Class {name}": share for name, share in report.class_mix.items()}
    show_heading(f"{report.model} {report.version} on {report.images:,} images")
    rows = [
        ["OOD p-value <= 0.05", f"{report.low_p_share:.1%}", f"at most {report.limit:.1%}"],
        ["Flagged as foreign", f"{report.flag_rate:.1%}", ""],
        *([name, f"{s.now:.1%}", f"{s.calibration:.1%}"] for name, s in shares.items()),
    ]
    show_table(["", "Now", "Expected"], rows)
    if verdict := _VERDICTS.get(report.verdict):
        show_text(verdict)

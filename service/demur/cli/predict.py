"""`demur predict`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demur.cli import jobs, options
from demur.cli.output import fail
from demur.schema.errors import DemurError, UsageError


def predict(
    model: options.Model,
    images: options.Images,
    risk: options.ServedRisk = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one Answer a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Where a super-resolution model writes its PNGs. Default: upscaled."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those PNGs.")] = False,
    frame: Annotated[
        int | None, typer.Option(help="The frame of a stack or an animation, from 0.")
    ] = None,
    channels: Annotated[
        Literal["rgb", "bgr", "rgba", "bgra", "grey"] | None,
        typer.Option(help="The channel order of .npy arrays."),
    ] = None,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Answer for each image. A file that cannot be read fails alone, and the exit code is 1."""
    from demur.cli.answer_formats import csv_rows, json_lines, plain_lines
    from demur.workflows.predict import predict

    if as_json and as_csv:
        raise UsageError("Choose --json or --csv, not both.")
    info, files, unlisted, answers = jobs.run(predict, locals())
    for error in unlisted:
        fail(str(error))
    failed = bool(unlisted)
    show = json_lines if as_json else csv_rows(info) if as_csv else plain_lines(info, files)
    for file, result in answers:
        show(file, result)
        if isinstance(result, DemurError):
            failed = True
            fail(f"{file}: {result}")
    if failed:
        raise typer.Exit(1)

"""`demur predict`."""

from collections.abc import Callable
from typing import Annotated

import typer

from demur.cli.answer_formats import csv_rows, json_lines, plain_lines
from demur.cli.command import command
from demur.cli.options import SERVED_RISK
from demur.cli.output import fail
from demur.schema.errors import DemurError, UsageError
from demur.workflows import predict as workflow


@command(
    workflow.predict,
    risk=SERVED_RISK,
    out="Where a super-resolution model writes its PNGs. Default: upscaled.",
    overwrite="Replace those PNGs.",
    frame="The frame of a stack or an animation, from 0.",
    channels="The channel order of .npy arrays.",
)
def predict(
    run: Callable[[], workflow.Predictions],
    as_json: Annotated[bool, typer.Option("--json", help="Print one Answer a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
) -> None:
    """Answer for each image. A file that cannot be read fails alone, and the exit code is 1."""
    if as_json and as_csv:
        raise UsageError("Choose --json or --csv, not both.")
    info, files, unlisted, answers = run()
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

"""`demur predict`."""

from collections.abc import Callable
from typing import Annotated

import typer

from demur.cli.answer_formats import Show, csv_rows, json_lines, plain_lines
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
)
def predict(
    run: Callable[[], workflow.Predictions],
    as_json: Annotated[bool, typer.Option("--json", help="Print one Answer a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
) -> None:
    """Answer for each image. A file that cannot be read fails alone, and the exit code is 1."""
    if as_json and as_csv:
        raise UsageError("Choose --json or --csv, not both.")
    info, files, *_ = found = run()
    show_each(
        found, json_lines if as_json else csv_rows(info) if as_csv else plain_lines(info, files)
    )


def show_each(found: workflow.Predictions, show: Show) -> None:
    """Exit with 1 afterwards, if a file or a folder failed."""
    for error in found.unlisted:
        fail(str(error))
    failed = bool(found.unlisted)
    for file, result in found.answers:
        show(file, result)
        if isinstance(result, DemurError):
            failed = True
            fail(f"{file}: {result}")
    if failed:
        raise typer.Exit(1)

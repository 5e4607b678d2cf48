"""`demur inspect`."""

from typing import Annotated

import typer

from demur.cli import jobs, options
from demur.cli.output import show_json
from demur.cli.tables import show_sections


def inspect(
    model: options.Model,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print what GET /v1/models/NAME returns.")
    ] = False,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Check that a model loads here, and show what it is certified for."""
    from demur.workflows.inspect import inspect

    info, summary = jobs.run(inspect, locals())
    if as_json:
        show_json(info)
    else:
        show_sections(summary)

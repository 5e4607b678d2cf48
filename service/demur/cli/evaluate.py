"""`demur evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import jobs, options
from demur.cli.output import show_json
from demur.cli.parsing import named_folders
from demur.cli.tables import show_sections


def evaluate(
    model: options.Model,
    data: options.Data,
    ood: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="A folder of foreign images. May be repeated."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OLD", help="Another model, to compare on the same images."),
    ] = None,
    risk: options.ServedRisk = None,
    allow_seen: Annotated[
        bool,
        typer.Option("--allow-seen", help="Also use images that the model was fitted or tuned on."),
    ] = False,
    prevalence: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS=SHARE,..",
            help="Also estimate the figures at your own class mix, such as a=0.6,b=5%. Classes "
            "that are left out share the rest.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a printable sign-off report.")
    ] = None,
    thumbnails: Annotated[
        bool,
        typer.Option("--thumbnails", help="Put the accepted errors' pictures in the report."),
    ] = False,
    as_json: options.Json = False,
    part: Annotated[
        options.Part | None, typer.Option(help="The part of a MedMNIST .npz. Default: test.")
    ] = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Measure a model on labelled images that it has never seen."""
    from demur.reporting import summaries
    from demur.workflows.evaluate import ReportError, evaluate

    show = show_json if as_json else lambda found: show_sections(summaries.findings(found))
    try:
        show(jobs.run(evaluate, locals() | {"ood": named_folders(ood or ())}))
    except ReportError as error:
        show(error.findings)
        raise

"""`demur evaluate`."""

from collections.abc import Callable
from typing import Annotated

import typer

import demur
from demur.cli.command import command
from demur.cli.options import SERVED_RISK, Json
from demur.cli.output import show_json
from demur.cli.parsing import named_folders
from demur.cli.tables import show_section, show_sections
from demur.reporting import evaluation_tables
from demur.schema.errors import UsageError
from demur.text import split_names
from demur.upscale.card import figure_section
from demur.upscale.figures import UpscalerFindings
from demur.workflows.evaluate import AnyFindings, ReportError


@command(
    demur.evaluate,
    against="Another model, to compare on the same images.",
    risk=SERVED_RISK,
    allow_seen="Also use images that the model was fitted or tuned on.",
    prevalence="Also estimate the figures at your own class mix, such as a=0.6,b=5%. Classes that "
    "are left out share the rest.",
    report="Write a printable sign-off report to this .html file.",
    thumbnails="Put the accepted errors' pictures in the report.",
    part="The part of a MedMNIST .npz. Default: test.",
)
def evaluate(
    run: Callable[..., AnyFindings],
    context: typer.Context,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN...",
            help="Also give the figures for each value of these columns, such as the clinic. "
            "Numbers are binned.",
        ),
    ] = None,
    ood: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="A folder of foreign images. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a model on labelled images that it has never seen."""
    if context.args and not by:
        raise UsageError(f"Unexpected argument {context.args[0]!r}. Quote a path that has spaces.")
    columns = split_names(",".join([*(by or ()), *context.args]))
    show = show_json if as_json else _show
    try:
        show(run(by=columns, ood=named_folders(ood or ())))
    except ReportError as error:
        show(error.findings)
        raise


def _show(found: AnyFindings) -> None:
    if isinstance(found, UpscalerFindings):
        sets = {"Data": found.data} | {f"OOD: {name}": each for name, each in found.ood.items()}
        show_section(*figure_section(f"{found.model} {found.version}", sets))
    else:
        show_sections(evaluation_tables.sections(found))

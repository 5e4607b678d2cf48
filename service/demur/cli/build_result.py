"""Prints the result of `train`, `wrap` or `calibrate`, and sets the exit code."""

import typer

from demur.cli.options import EXIT_NOT_CERTIFIED
from demur.cli.tables import show_sections
from demur.workflows.publishing import BuildResult


def show_build(result: BuildResult) -> None:
    show_sections(result.summary)
    if result.certified is False:
        raise typer.Exit(EXIT_NOT_CERTIFIED)

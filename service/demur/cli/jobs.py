"""Hands a command's options to its job, whose keywords have the same names."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from demur.cli import parsing
from demur.cli.progress import TerminalProgress
from demur.cli.tables import show_sections

if TYPE_CHECKING:
    from demur.workflows.publishing import BuildResult

Result = TypeVar("Result")

EXIT_NOT_CERTIFIED = 3
_PARSERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("classes", "critical", "exclude", "layers", "methods"), parsing.names),
    "mean": partial(parsing.numbers, option="--mean", example="0.485,0.456,0.406"),
    "std": partial(parsing.numbers, option="--std", example="0.229,0.224,0.225"),
    "split": lambda text: parsing.numbers(
        text.replace("%", ""), option="--split", example="70,4,8,18"
    ),
    "window": partial(parsing.numbers, option="--window", example="0,4095"),
    "prevalence": parsing.class_shares,
}


def run(job: Callable[..., Result], options: dict[str, Any]) -> Result:
    """Options that the job does not take, such as --json, are the command's own."""
    options = options | {"progress": TerminalProgress()}
    given = {n: options[n] for n in inspect.signature(job).parameters if options[n] is not None}
    return job(**{n: _PARSERS[n](each) if n in _PARSERS else each for n, each in given.items()})


def show_build(result: "BuildResult") -> None:
    show_sections(result.summary)
    if result.certified is False:
        raise typer.Exit(EXIT_NOT_CERTIFIED)

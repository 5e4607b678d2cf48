"""Makes a command from a workflow, so that a flag's name, type and default are stated once."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from demur.cli.options import SHARED_HELP
from demur.cli.parsing import PARSERS
from demur.cli.progress import TerminalProgress
from demur.workflows.arguments import flag_of, option_of

Command = Callable[..., None]


def command(workflow: Callable[..., object], /, **help: str) -> Callable[[Command], Command]:
    """Decorate `show(run, ...)`, which calls `run()` for the workflow's result, and prints it.

    The workflow's positional parameters become arguments, and its keywords flags. `help` describes
    those that have no `Option` and are not in `SHARED_HELP`. Further parameters of `show` are plain
    Typer options.
    """

    def decorate(show: Command) -> Command:
        _, *own = inspect.signature(show).parameters.values()
        own_names = [each.name for each in own]
        wanted = inspect.signature(workflow).parameters
        derived = [
            each.replace(annotation=workflow.__annotations__[name])
            for name, each in wanted.items()
            if name not in (*own_names, "progress")
        ]

        def call(**values: Any) -> None:
            shown = {name: values.pop(name) for name in own_names}
            given = {
                name: PARSERS[name].parse(value) if name in PARSERS else value
                for name, value in values.items()
                if value is not None
            }
            if "progress" in wanted:
                given["progress"] = TerminalProgress()
            show(partial(workflow, **given), **shown)

        parameters = [
            _for_typer(each, help.get(each.name) or _shared_help(each)) for each in derived
        ]
        parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in own]
        call.__doc__ = show.__doc__
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call

    return decorate


def _shared_help(parameter: inspect.Parameter) -> str:
    option = option_of(parameter.annotation)
    return option.help if option else SHARED_HELP[parameter.name]


def _for_typer(parameter: inspect.Parameter, help: str) -> inspect.Parameter:
    name, default = parameter.name, parameter.default
    kind, metavar = _typed_as(parameter.annotation), None
    if name in PARSERS:
        metavar, _, kind = PARSERS[name]
        default = ",".join(map(str, default)) if isinstance(default, tuple) else default
    if parameter.kind is parameter.KEYWORD_ONLY:
        info = typer.Option(flag_of(name), help=help, metavar=metavar, case_sensitive=False)
    else:
        info = typer.Argument(help=help)
    return parameter.replace(annotation=Annotated[kind, info], default=default)


def _typed_as(annotation: Any) -> Any:
    """The plain type that Typer reads. Ranges are left to the workflow, and a path is its text."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _typed_as(inner[0])
    return list[str] if origin is Sequence else annotation

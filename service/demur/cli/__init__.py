"""The `demur` command.

A command's module is imported only when it runs or its help is shown, so that `demur serve` never
pays for the others.
"""

import signal
import sys
from contextlib import nullcontext
from importlib.metadata import EntryPoint, entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from demur.bundle.interrupts import unwinding_when_stopped
from demur.cli.output import fail
from demur.schema.errors import DemurError, UsageError
from demur.text import plain_fault

_BUILT_IN = (
    *("serve", "predict", "explain", "inspect", "wrap", "calibrate", "adapt", "evaluate"),
    *("drift", "audit", "review", "loadtest", "doctor"),
)
_PLUG_IN_GROUP = "demur.commands"


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            error.message = plain_fault(error.message)
            raise


def main() -> None:
    is_server = sys.argv[1:2] == ["serve"]
    if is_server and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # An early reload must not end the server.
    if sys.platform == "win32":  # A redirected output would have a code page that lacks most names.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with nullcontext() if is_server else unwinding_when_stopped():
            _build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="demur")
    except (DemurError, OSError) as error:
        fail(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _build_app(wanted: str | None) -> typer.Typer:
    commands = {
        name: EntryPoint(name, f"demur.cli.{name}:{name}", _PLUG_IN_GROUP) for name in _BUILT_IN
    }
    if wanted not in commands:
        commands |= {entry.name: entry for entry in entry_points(group=_PLUG_IN_GROUP)}
    app = typer.Typer(
        cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    app.callback()(_root)
    for name in [wanted] if wanted in commands else [] if wanted == "--version" else commands:
        # An option takes one value, so those after the first in `--by a b` arrive as arguments.
        settings = {"allow_extra_args": name == "evaluate"}
        if isinstance(loaded := commands[name].load(), typer.Typer):
            app.add_typer(loaded, name=name)
        else:
            app.command(name, context_settings=settings)(loaded)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(version("demur"))
        raise typer.Exit


def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An image classifier that knows when to say no."""

"""`demur serve`. Its flags take their names, types, defaults and help from `Settings`."""

import logging
import os
import shlex
from dataclasses import fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, get_type_hints
from urllib.parse import quote

import typer

from demur.bundle.locate import SAMPLED_MODEL, find_bundles
from demur.cli.output import out, placement, warn
from demur.server.core.bundles import bundle_paths
from demur.server.process.supervisor import Models, supervise
from demur.server.settings import KEYS, LISTS, Settings, is_loopback, parse_settings
from demur.text import printable

_MODELS_HELP = (
    "Bundle folders, folders of bundles or shipped names. Default: those in DEMUR_MODELS, "
    "separated by commas, or else the shipped ones."
)


def serve(**flags: Any) -> None:
    """Serve models over HTTP."""
    flags["models"] = flags["models"] or os.environ.get("DEMUR_MODELS")
    for name in KEYS:
        if flags[name] is None:  # Typer takes an empty variable for one that is not set.
            flags[name] = os.environ.get(f"DEMUR_{name.upper()}")
    settings = parse_settings({name: value for name, value in flags.items() if value is not None})
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("demur").setLevel(logging.INFO)
    sampled = find_bundles(bundle_paths(settings)).get(SAMPLED_MODEL)
    supervise(settings, on_ready=lambda port, models: _announce(settings, port, models, sampled))


def _signature() -> Signature:
    """Build the parameters that Typer would otherwise read from `serve`'s definition."""
    types = get_type_hints(Settings) | dict.fromkeys(LISTS, str | None)
    models = typer.Argument(metavar="MODEL...", help=_MODELS_HELP)
    parameters: list[tuple[str, Any, Any]] = [("models", Annotated[list[str] | None, models], None)]
    for setting in fields(Settings)[1:]:
        name, flag = setting.name, setting.name.replace("_", "-")
        option = typer.Option(
            f"--{flag}/--no-{flag}" if setting.default is True else f"--{flag}",
            envvar=f"DEMUR_{name.upper()}",
            metavar="A,B,.." if name in LISTS else None,
            help=setting.metadata["help"],
            rich_help_panel=setting.metadata["group"],
        )
        default = None if name in LISTS else setting.default
        parameters.append((name, Annotated[types[name], option], default))
    by_name = Parameter.KEYWORD_ONLY
    return Signature([Parameter(n, by_name, annotation=a, default=d) for n, a, d in parameters])


serve.__signature__ = _signature()  # type: ignore[attr-defined]


def _announce(settings: Settings, port: int, models: Models, sampled: Path | None) -> None:
    if not settings.api_keys and not is_loopback(settings.host):
        warn(f"Anyone who can reach {settings.host} can use the models. Set --api-keys.")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    route, image = _example(models, sampled)
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys else ""
    lines = [
        *map(placement, models.values()),
        f"Serving on {url} (the API is described at {url}/docs). Try:",
        f"  curl{key} --data-binary {shlex.quote(f'@{image}')} {url}{quote(route)}",
    ]
    if settings.console:
        lines.append(f"Or open the console at {url}/")
    if settings.review:
        lines.append(f"Cases that need a person, and an audit sample, wait at {url}/review")
    lines.append(f"To reload the models: kill -HUP {os.getpid()}")
    out.print(printable("\n".join(lines)))


def _example(models: Models, sampled: Path | None) -> tuple[str, Path]:
    """Choose the route and the image for the request that is printed."""
    if sampled and (image := min(sampled.parent.glob("samples/*.png"), default=None)):
        route = next(route for route, info in models.items() if info.name == SAMPLED_MODEL)
        return route, image.relative_to(Path.cwd()) if image.is_relative_to(Path.cwd()) else image
    return next(iter(models)), Path("image.jpg")

"""`demur serve`."""

import logging
import math
import os
import shlex
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from demur.bundle.locate import SAMPLED_MODEL
from demur.cli.output import out, placement, warn
from demur.cli.parsing import listed
from demur.schema.errors import UsageError
from demur.schema.model_info import AnyInfo, Device, ModelInfo, PrecisionChoice, RuntimeName
from demur.server.settings import Settings
from demur.server.supervisor import Loaded, supervise
from demur.text import printable


def _flag(name: str, panel: str, help: str, **rules: Any) -> Any:
    variable = f"DEMUR_{name.partition('/')[0].upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help, rich_help_panel=panel, **rules)


def _limit(name: str, help: str) -> Any:
    return _flag(name, "Limits", help, min=1)


def _seconds(value: float) -> float:
    if not 0 <= value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a number of seconds.")
    return value


def serve(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL...",
            help="Bundle folders, folders of bundles or shipped names. Default: those in "
            "DEMUR_MODELS, separated by commas, or else the shipped ones.",
        ),
    ] = None,
    *,
    require_models: Annotated[
        bool, _flag("require-models", "Models", "Fail if no model is named. For production.")
    ] = False,
    runtime: Annotated[
        RuntimeName, _flag("runtime", "Models", "torchscript runs code from the bundle.")
    ] = Settings.runtime,
    device: Annotated[
        Device, _flag("device", "Models", "cuda fails without CUDA, where auto takes the CPU.")
    ] = Settings.device,
    precision: Annotated[
        PrecisionChoice,
        _flag("precision", "Models", "auto takes int8 on a CPU, if the bundle has it."),
    ] = Settings.precision,
    host: Annotated[
        str, _flag("host", "Process", "0.0.0.0 opens the server to the network.")
    ] = Settings.host,
    port: Annotated[
        int, _flag("port", "Process", "0 takes a free one.", min=0, max=65535)
    ] = Settings.port,
    workers: Annotated[
        int, _flag("workers", "Process", "One a CPU gives the most throughput.", min=1)
    ] = Settings.workers,
    threads: Annotated[
        int | None, _flag("threads", "Process", "For each worker. Default: CPUs / workers.", min=1)
    ] = None,
    batch_size: Annotated[
        int, _flag("batch-size", "Process", "Most images in one pass of the graph.", min=1)
    ] = Settings.batch_size,
    drain_time: Annotated[
        float,
        _flag("drain-time", "Process", "Seconds to serve on after SIGTERM.", callback=_seconds),
    ] = Settings.drain_time,
    shutdown_timeout: Annotated[
        float,
        _flag("shutdown-timeout", "Process", "Seconds, after that, to finish.", callback=_seconds),
    ] = Settings.shutdown_timeout,
    max_body_bytes: Annotated[
        int, _limit("max-body-bytes", "Of one request.")
    ] = Settings.max_body_bytes,
    max_pixels: Annotated[int, _limit("max-pixels", "Of one image.")] = Settings.max_pixels,
    max_batch_images: Annotated[
        int, _limit("max-batch-images", "In one request to the batch route.")
    ] = Settings.max_batch_images,
    max_queue: Annotated[
        int, _limit("max-queue", "Images waiting in one worker.")
    ] = Settings.max_queue,
    max_bytes_in_flight: Annotated[
        int, _limit("max-bytes-in-flight", "Of all the bodies in one worker.")
    ] = Settings.max_bytes_in_flight,
    read_timeout: Annotated[
        float,
        _flag("read-timeout", "Limits", "Seconds to send a body.", min=0.1, callback=_seconds),
    ] = Settings.read_timeout,
    api_keys: Annotated[
        str | None,
        _flag("api-keys", "Access", "Required on every route with data.", metavar="KEY,.."),
    ] = None,
    tls_cert: Annotated[
        Path | None, _flag("tls-cert", "Access", "A PEM certificate chain.", exists=True)
    ] = None,
    tls_key: Annotated[
        Path | None, _flag("tls-key", "Access", "Its private key.", exists=True)
    ] = None,
    max_risk: Annotated[
        float | None, _flag("max-risk", "Access", "The highest risk that a caller can get.")
    ] = None,
    console: Annotated[
        bool, _flag("console/--no-console", "Access", "A page at / to try the models on.")
    ] = Settings.console,
    sources: Annotated[
        str | None,
        _flag("sources", "Records", "What ?source= may label metrics with.", metavar="NAME,.."),
    ] = None,
    decision_log: Annotated[
        Path | None, _flag("decision-log", "Records", "Append every answer to this file.")
    ] = None,
    access_log: Annotated[
        bool, _flag("access-log", "Records", "Log a line for each request.")
    ] = False,
) -> None:
    """Serve models over HTTP."""
    if not listed(api_keys) and (api_keys is not None or "DEMUR_API_KEYS" in os.environ):
        raise UsageError(
            "--api-keys or DEMUR_API_KEYS is set but empty, which would leave the server open. "
            "Give it a key, or unset it."
        )
    settings = Settings(
        models=tuple(models or listed(os.environ.get("DEMUR_MODELS"))),
        require_models=require_models,
        runtime=runtime,
        device=device,
        precision=precision,
        host=host,
        port=port,
        workers=workers,
        threads=threads,
        batch_size=batch_size,
        drain_time=drain_time,
        shutdown_timeout=shutdown_timeout,
        max_body_bytes=max_body_bytes,
        max_pixels=max_pixels,
        max_batch_images=max_batch_images,
        max_queue=max_queue,
        max_bytes_in_flight=max_bytes_in_flight,
        read_timeout=read_timeout,
        api_keys=tuple(listed(api_keys)),
        tls_cert=tls_cert,
        tls_key=tls_key,
        max_risk=max_risk,
        console=console,
        sources=tuple(listed(sources)),
        decision_log=decision_log,
        access_log=access_log,
    )
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    supervise(settings, on_ready=lambda port, loaded: _announce(settings, port, loaded))


def _announce(settings: Settings, port: int, models: list[Loaded]) -> None:
    if not settings.api_keys and not settings.host.startswith(("127.", "localhost", "::1")):
        warn(f"Anyone who can reach {settings.host} can use the models. Set --api-keys.")
    lines = []
    for info, _ in models:
        if isinstance(info, ModelInfo) and all(c.risk > info.risk for c in info.certificates):
            warn(
                f"{info.name} is not certified at a risk of {info.risk:g}, and refers every image."
            )
        lines.append(placement(info))
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.tls_cert else "http"
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    example, image = _example(models)
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys else ""
    action = "predict" if isinstance(example, ModelInfo) else "upscale"
    route = f"/v1/models/{quote(example.name)}/{action}"
    lines += [
        f"Serving on {url} (the API is described at {url}/docs). Try:",
        f"  curl{key} --data-binary {shlex.quote(f'@{image}')} {url}{route}",
    ]
    if settings.console:
        lines.append(f"Or open the console at {url}/")
    out.print(printable("\n".join(lines)))


def _example(models: list[Loaded]) -> tuple[AnyInfo, Path]:
    for info, folder in models:
        if info.name == SAMPLED_MODEL and (samples := sorted(folder.parent.glob("samples/*.png"))):
            here = Path.cwd()
            is_near = samples[0].is_relative_to(here)
            return info, samples[0].relative_to(here) if is_near else samples[0]
    return models[0].info, Path("image.jpg")

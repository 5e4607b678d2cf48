"""`demur loadtest`."""

import math
import random
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from demur.cli import options
from demur.cli.output import fail, warn
from demur.schema.errors import UsageError

if TYPE_CHECKING:
    from demur.monitoring.load_test import LoadResult

_IMAGE_BYTES = 256 << 20
_SECONDS = 10


def _check_positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"{value:g} is not a number above 0.")
    return value


def _positive(help: str) -> Any:
    return typer.Option(callback=_check_positive, help=help)


def loadtest(
    url: Annotated[str, typer.Argument(help="The server, such as http://127.0.0.1:8000.")],
    images: options.Images,
    model: Annotated[str | None, typer.Option(help="Needed if the server has several.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Connections. Default: 8; with --rate, 64.")
    ] = None,
    rate: Annotated[
        float | None, _positive("Send this many a second, whether answered or not.")
    ] = None,
    duration: Annotated[
        float | None, _positive(f"Seconds. Default: {_SECONDS}, or until --requests are sent.")
    ] = None,
    requests: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    timeout: Annotated[float, _positive("Seconds after which a request has failed.")] = 30,
    max_failures: Annotated[int, typer.Option(min=0, help="Exit with 1 above this.")] = 0,
    max_p99_ms: Annotated[float | None, _positive("Exit with 1 above this.")] = None,
    min_throughput: Annotated[
        float | None, _positive("Exit with 1 below this many answers a second.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(envvar="DEMUR_API_KEY")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Measure a server's latency and throughput, at a fixed concurrency or a fixed rate."""
    from demur.client import Client
    from demur.monitoring.load_test import Plan, run_load

    with Client(url, api_key=api_key, timeout=timeout, retries=0) as client:
        name = _choose(model, [info.name for info in client.models() if info.task == "classify"])
    plan = Plan(
        concurrency=concurrency or (64 if rate else 8),
        rate=rate,
        requests=requests,
        duration=duration or (math.inf if requests else _SECONDS),
        timeout=timeout,
    )
    result = run_load(
        f"{url.rstrip('/')}/v1/models/{quote(name, safe='')}/predict",
        _read_some(images, most=requests),
        plan,
        headers={b"x-api-key": api_key.strip().encode()} if api_key else {},
    )
    if as_json:
        typer.echo(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _show(result)
    if result.generator_is_bottleneck:
        warn(
            f"The load generator was busy {result.generator_busy:.0%} of the time, so it, not the "
            "server, limited these figures. Run several, on CPUs that the server does not use."
        )
    elif result.lacks_connections:
        warn("Requests waited for a free connection, which counts as latency. Raise --concurrency.")

    faults = []
    if (failures := sum(result.failures.values())) > max_failures:
        faults.append(f"{failures:,} requests failed; --max-failures is {max_failures}.")
    if max_p99_ms and (p99 := result.latency_ms.get("p99", math.inf)) > max_p99_ms:
        faults.append(f"p99 is {p99:.1f} ms; --max-p99-ms is {max_p99_ms:g}.")
    if min_throughput and (speed := result.answers_per_second) < min_throughput:
        faults.append(f"{speed:.1f} answers a second; --min-throughput is {min_throughput:g}.")
    if faults:
        fail(" ".join(faults))
        raise typer.Exit(1)


def _choose(model: str | None, served: list[str]) -> str:
    if model in served or (model is None and len(served) == 1):
        return model or served[0]
    raise UsageError(f"Choose one of the server's classifiers with --model: {served}.")


def _read_some(paths: list[Path], *, most: int | None) -> list[bytes]:
    """Shuffled, because class folders in their order would look like drift to the server."""
    from demur.datasets import find_images

    files = find_images(paths)
    random.Random(0).shuffle(files)
    images, size = [], 0
    for file in files[:most]:
        images.append(file.read_bytes())
        if (size := size + len(images[-1])) > _IMAGE_BYTES:
            break
    return images


def _show(result: "LoadResult") -> None:
    from demur.cli.tables import show_heading, show_table

    show_heading(
        f"{result.requests:,} requests in {result.seconds:.1f} s on {result.concurrency} "
        f"connections: {result.answers_per_second:,.1f} answers a second"
    )
    if latency := result.latency_ms:
        show_table(["Latency", *latency], [["ms", *(f"{ms:.1f}" for ms in latency.values())]])
    show_heading("Outcomes")
    outcomes = result.actions | {f"failed: {code}": n for code, n in result.failures.items()}
    rows = [[name, f"{n:,}", f"{n / result.requests:.1%}"] for name, n in sorted(outcomes.items())]
    show_table(["Outcome", "Requests", "Share"], rows)

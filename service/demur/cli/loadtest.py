"""`demur loadtest`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer

from demur.cli import jobs, options
from demur.cli.output import fail, show_json, warn
from demur.cli.tables import show_section

if TYPE_CHECKING:
    from demur.monitoring.load_test import LoadResult


def loadtest(
    url: Annotated[str, typer.Argument(help="The server, such as http://127.0.0.1:8000.")],
    images: options.Images,
    model: Annotated[str | None, typer.Option(help="Needed if the server has several.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Connections, to 1000. Default: 8; with --rate, 64.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="Send this many a second, whether answered or not.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(help="Seconds. Default: 10, or until --requests are sent.")
    ] = None,
    requests: Annotated[int | None, typer.Option(help="Stop after this many.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds after which a request has failed.")] = 30,
    max_failures: Annotated[int, typer.Option(min=0, help="Exit with 1 above this.")] = 0,
    max_p99_ms: Annotated[float | None, typer.Option(min=0, help="Exit with 1 above this.")] = None,
    min_throughput: Annotated[
        float | None, typer.Option(min=0, help="Exit with 1 below this many answers a second.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(envvar="DEMUR_API_KEY")] = None,
    as_json: options.Json = False,
) -> None:
    """Measure a server's latency and throughput, at a fixed concurrency or a fixed rate."""
    from demur.workflows.loadtest import loadtest

    result = jobs.run(loadtest, locals())
    (show_json if as_json else _show)(result)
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
    if max_p99_ms is not None and (p99 := result.latency_ms.get("p99", math.inf)) > max_p99_ms:
        faults.append(f"p99 is {p99:.1f} ms; --max-p99-ms is {max_p99_ms:g}.")
    if min_throughput and (speed := result.answers_per_second) < min_throughput:
        faults.append(f"{speed:.1f} answers a second; --min-throughput is {min_throughput:g}.")
    if faults:
        fail(" ".join(faults))
        raise typer.Exit(1)


def _show(result: "LoadResult") -> None:
    show_section(
        f"{result.requests:,} requests in {result.seconds:.1f} s on {result.concurrency} "
        f"connections: {result.answers_per_second:,.1f} answers a second"
    )
    if latency := result.latency_ms:
        show_section(
            table=(["Latency", *latency], [["ms", *(f"{t:.1f}" for t in latency.values())]])
        )
    outcomes = result.actions | {f"failed: {code}": n for code, n in result.failures.items()}
    rows = [[name, f"{n:,}", f"{n / result.requests:.1%}"] for name, n in sorted(outcomes.items())]
    show_section("Outcomes", (["Outcome", "Requests", "Share"], rows))

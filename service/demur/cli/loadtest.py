"""`demur loadtest`."""

import math
from collections.abc import Callable
from typing import Annotated

import typer

from demur.cli.command import command
from demur.cli.options import Json
from demur.cli.output import fail, show_json, warn
from demur.cli.tables import show_section
from demur.monitoring.load_test import LoadResult
from demur.workflows import loadtest as workflow


@command(
    workflow.loadtest,
    url="The server, such as http://127.0.0.1:8000.",
    model="Needed if the server has several.",
    concurrency="Connections, up to 1000. Default: 8; with --rate, 64.",
    rate="Send this many a second, whether answered or not.",
    duration="Seconds. Default: 10, or until --requests are sent.",
    requests="Stop after this many.",
    timeout="Seconds after which a request has failed.",
)
def loadtest(
    run: Callable[..., LoadResult],
    max_failures: Annotated[int, typer.Option(min=0, help="Exit with 1 above this.")] = 0,
    max_p99_ms: Annotated[float | None, typer.Option(min=0, help="Exit with 1 above this.")] = None,
    min_throughput: Annotated[
        float | None, typer.Option(min=0, help="Exit with 1 below this many answers a second.")
    ] = None,
    api_key: Annotated[str | None, typer.Option(envvar="DEMUR_API_KEY")] = None,
    as_json: Json = False,
) -> None:
    """Measure a server's latency and throughput, at a fixed concurrency or a fixed rate."""
    result = run(api_key=api_key)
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
    if max_p99_ms is not None and not (p99 := result.latency_ms.get("p99", math.inf)) <= max_p99_ms:
        faults.append(f"p99 is {p99:.1f} ms; --max-p99-ms is {max_p99_ms:g}.")
    if min_throughput and not (speed := result.answers_per_second) >= min_throughput:
        faults.append(f"{speed:.1f} answers a second; --min-throughput is {min_throughput:g}.")
    if faults:
        fail(" ".join(faults))
        raise typer.Exit(1)


def _show(result: LoadResult) -> None:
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

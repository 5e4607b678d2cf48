"""`demur doctor`."""

from collections.abc import Callable

import typer

from demur.cli.command import command
from demur.cli.options import Json
from demur.cli.output import show_json
from demur.cli.tables import show_section
from demur.workflows import doctor as workflow


@command(workflow.doctor)
def doctor(run: Callable[[], workflow.Diagnosis], as_json: Json = False) -> None:
    """Check this install: versions, the GPU, and a model on each runtime and device.

    Exits with 1 if a runtime gives wrong outputs, or if none can use the GPU.
    """
    found = run()
    (show_json if as_json else _show)(found)
    raise typer.Exit(0 if found.healthy else 1)


def _show(found: workflow.Diagnosis) -> None:
    gpus = [
        "{name}, driver {driver}, compute capability {capability}".format_map(gpu)
        for gpu in found.gpus
    ]
    parts = [
        ("system", f"{found.system}, {found.cpus} CPUs"),
        *(("GPU", gpu) for gpu in gpus or ["none that nvidia-smi finds"]),
        *found.versions.items(),
    ]
    show_section("This machine", (("Part", "Found"), parts))
    header = ("Runtime", "Device", "Precision", "Probes", f"Batch of {workflow.BATCH}")
    rows = [
        (each.runtime, each.device, each.precision, each.probes, _time(each.batch_ms))
        for each in found.checks
    ]
    show_section(f"The model {found.model}", (header, rows))
    show_section("To fix" if found.fixes else "Nothing to fix")
    for fix in found.fixes:
        show_section(note=fix)


def _time(milliseconds: float | None) -> str:
    return "" if milliseconds is None else f"{milliseconds:.1f} ms"

"""`demur inspect`."""

from collections.abc import Callable

from demur.cli.command import command
from demur.cli.options import Json
from demur.cli.output import show_json
from demur.cli.tables import show_sections
from demur.workflows import inspect as workflow


@command(workflow.inspect)
def inspect(run: Callable[[], workflow.Inspection], as_json: Json = False) -> None:
    """Check that a model loads here, and show what it is certified for.

    The JSON is what GET /v1/models/NAME returns.
    """
    info, summary = run()
    if as_json:
        show_json(info)
    else:
        show_sections(summary)

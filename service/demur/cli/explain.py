"""`demur explain`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from demur.cli.answer_formats import json_lines
from demur.cli.command import command
from demur.cli.options import SERVED_RISK
from demur.cli.output import out, placement, say
from demur.cli.predict import show_each
from demur.schema.errors import DemurError
from demur.text import one_line
from demur.workflows import explain as workflow
from demur.workflows.predict import Predictions


@command(
    workflow.explain,
    class_="The class whose evidence to map. Default: the best guess.",
    out="A folder for the maps, each laid over its picture as a PNG.",
    overwrite="Replace those PNGs.",
    risk=SERVED_RISK,
)
def explain(
    run: Callable[[], Predictions],
    as_json: Annotated[bool, typer.Option("--json", help="Print one Explanation a line.")] = False,
) -> None:
    """Show where the model looked in each image, and say why it refused."""
    found = run()
    if not as_json:
        say(placement(found.info))
    show_each(found, json_lines if as_json else _plain)


def _plain(file: Path, result: dict[str, Any] | DemurError) -> None:
    if isinstance(result, DemurError):
        return
    answer, (left, top, right, bottom) = result["answer"], result["box"]
    what = answer["label"] or f"(best guess: {answer['best_guess']})"
    if answer["label"] and answer["guarantee"]["within"]:  # Only the range is certified.
        what += f" (read it as {answer['grade']['low']} to {answer['grade']['high']})"
    if answer["triage"]:
        what += f", triage: {answer['triage']['call']}"
    out.print(one_line(f"{file}: {answer['decision']['action']} {what}"), style="bold")
    lines = [*answer["why"]]
    titles = {"evidence": f"Evidence for {result['evidence_for']}", "unfamiliar": "Unfamiliar"}
    for name, title in titles.items():
        if (grid := result["maps"][name]) is None:
            continue
        values = np.array(grid)
        down, across = (np.argwhere(values == values.max())[0] + 0.5) / values.shape
        x, y = left + across * (right - left), top + down * (bottom - top)
        peak = f"peak of {values.max():.1f} at {x:.0%} from the left and {y:.0%} from the top"
        written = f" -> {result['overlays'][name]}" if result["overlays"] else ""
        lines.append(f"{title}: {peak if values.max() >= 0.05 else 'no part stands out'}{written}")
    if (asked := result["evidence_for"]) != answer["best_guess"]:
        chance = answer["probabilities"][asked]
        lines.append(f"The probability of {asked} is {chance:.1%}. An absent class has a peak too.")
    for line in lines:
        out.print(one_line(f"  {line}"))

"""`demur calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import jobs, options


def calibrate(
    model: options.Model,
    data: options.Data,
    out: options.Out,
    retune: Annotated[
        bool,
        typer.Option(
            "--retune", help="Choose sources, gates and thresholds again, on 30% of the data."
        ),
    ] = False,
    outliers: Annotated[
        Path | None, typer.Option(help="Foreign images for --retune. Default: synthetic ones.")
    ] = None,
    risk: options.Risk = None,
    critical: options.Critical = None,
    critical_risk: options.CriticalRisk = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    part: options.HeldOutPart = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
) -> None:
    """Certify a model on new labelled images, without training it again.

    The images must be a random sample of what it will see, not the cases that it referred.

    The policy stays as it was, except for what you name.
    """
    from demur import calibrate

    jobs.show_build(jobs.run(calibrate, locals()))

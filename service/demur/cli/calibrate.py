"""`demur calibrate`."""

from collections.abc import Callable

import demur
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur.calibrate,
    retune="Choose methods, gates and thresholds again, on 30% of the data.",
    outliers="Foreign images for --retune. Default: synthetic ones.",
    dry_run="Only say what the data can certify.",
)
def calibrate(run: Callable[[], BuildResult]) -> None:
    """Certify a model on new labelled images, without training it again.

    The images must be a random sample of what it will see, not the cases that it referred.

    The policy stays as it was, except for what you name.
    """
    show_build(run())

"""`demur adapt`."""

from collections.abc import Callable

import demur
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur.adapt,
    fit_share="The share of the data to fit on. Default: half, or less if certifying needs it.",
)
def adapt(run: Callable[[], BuildResult]) -> None:
    """Fit a model to a new site or to other classes, from a few hundred labels, and certify it.

    It keeps the model's encoder, and needs neither torch nor the images that it was trained on.

    The policy stays as it was, except for what you name.
    """
    show_build(run())

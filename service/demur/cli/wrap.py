"""`demur wrap`."""

from collections.abc import Callable

import demur
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur.wrap,
    model_file="ONNX, or the weights for --backbone.",
    features="ONNX only: the node with its features. Default: the last linear layer's input.",
    backbone="The timm model that the weights are for. Needs torch.",
    layer="With --backbone: where CUPID goes. Default: before the last stage.",
)
def wrap(run: Callable[[], BuildResult]) -> None:
    """Give your own model uncertainty, an OOD flag and a certificate, without retraining it.

    The images must be new to the model. demur cannot check that.
    """
    show_build(run())

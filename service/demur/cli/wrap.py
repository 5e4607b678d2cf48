"""`demur wrap`."""

from collections.abc import Callable

import demur
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur.wrap,
    model_file="ONNX, TorchScript, weights or a checkpoint; or a Hugging Face folder or name.",
    features="ONNX only: the node with its features. Default: the last linear layer's input.",
    backbone="The timm or torchvision model that the weights are for. Needs torch.",
    layer="For a torch model: where CUPID goes. Default: before the last stage.",
)
def wrap(run: Callable[[], BuildResult]) -> None:
    """Give your own model uncertainty, an OOD flag and a certificate, without retraining it.

    The images must be new to the model. demur cannot check that.
    """
    show_build(run())

"""`demur train`."""

from collections.abc import Callable

import demur_training
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur_training.train,
    data="One or more: a folder of class folders, a table, a MedMNIST .npz or a review export.",
    task="upscale trains super-resolution, on any folder of images.",
    scale="With --task upscale, the factor: 2 to 8. Default: 4.",
    size="Input side, or HEIGHTxWIDTH. Default: 56, or the backbone's.",
    epochs="Passes over the train split.",
    split="Percent for train, plug-in, tune and calibration. Default: one that can certify.",
    window="The 16-bit values that become black and white.",
    about="A Markdown file for the top of the model card.",
    torchscript="Export TorchScript as well as ONNX.",
    device="Where to train.",
    resume="Go on after a kill, or after --tune-only.",
    part="The part of a MedMNIST .npz. Default: train and val.",
)
def train(run: Callable[[], BuildResult]) -> None:
    """Train a model, export it and certify it on held-out images."""
    show_build(run())

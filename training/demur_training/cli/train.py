"""`demur train`."""

from collections.abc import Callable

import demur_training
from demur.cli.build_result import show_build
from demur.cli.command import command
from demur.workflows.publishing import BuildResult


@command(
    demur_training.train,
    task="upscale trains super-resolution, on any folder of images.",
    scale="With --task upscale, the factor: 2 to 8. Default: 4.",
    methods="Default: all five, with Mahalanobis and quality.",
    backbone="small, dinov2-small, dinov2-base, or a pretrained timm model.",
    weights="The backbone's weights as a file, for use offline.",
    freeze="Train only the heads, on cached features. Best without a GPU.",
    cache="Where --freeze keeps features. Default: ~/.cache/demur.",
    last_blocks="Fine-tune only this many of the backbone's last blocks.",
    learning_rate="The peak rate; in fine-tuning, the last block's.",
    size="Input side, or HEIGHTxWIDTH. Default: 56, or the backbone's.",
    epochs="Passes over the train split.",
    augment="flips only if mirrors and turns keep every label.",
    outliers="A folder of foreign images. Default: synthetic ones.",
    exclude="Classes to leave out.",
    split="Percent for train, plug-in, tune and calibration.",
    long_tail="Thin the train split to this imbalance, for experiments.",
    set="METHOD.OPTION=VALUE, such as gem.variant=core. May be repeated.",
    window="The 16-bit values that become black and white.",
    about="A Markdown file for the top of the model card.",
    torchscript="Export TorchScript as well as ONNX.",
    device="Where to train.",
    resume="Go on after a kill, or after --tune-only.",
    dry_run="Only say what the data can certify.",
    tune_only="Stop before calibration, to try settings.",
)
def train(run: Callable[[], BuildResult]) -> None:
    """Train a model, export it and certify it on held-out images."""
    show_build(run())

"""`demur train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demur.cli import jobs, options
from demur.schema.model_info import Device
from demur_training.recipe import Augmentation


def train(
    data: options.Data,
    out: options.Out,
    task: Annotated[
        Literal["classify", "upscale"],
        typer.Option(help="upscale trains super-resolution, on any folder of images."),
    ] = "classify",
    scale: Annotated[
        int | None, typer.Option(help="With --task upscale, the factor: 2 to 8. Default: 4.")
    ] = None,
    methods: Annotated[
        str | None,
        typer.Option(metavar="M,..", help="Default: all five, with Mahalanobis and quality."),
    ] = None,
    backbone: Annotated[str, typer.Option(help="small, or a pretrained timm model.")] = "small",
    size: Annotated[
        int | None, typer.Option(help="Input side in pixels. Default: 56, or the backbone's.")
    ] = None,
    epochs: int = 20,
    augment: Annotated[
        Augmentation, typer.Option(help="flips only if mirrors and turns keep every label.")
    ] = "upright",
    outliers: Annotated[
        Path | None, typer.Option(help="A folder of foreign images. Default: synthetic ones.")
    ] = None,
    exclude: Annotated[
        str | None, typer.Option(metavar="CLASS,..", help="Classes to leave out.")
    ] = None,
    split: Annotated[
        str, typer.Option(help="Percent for train, plug-in, tune and calibration.")
    ] = "70,4,8,18",
    long_tail: Annotated[
        float, typer.Option(help="Thin the train split to this imbalance, for experiments.")
    ] = 1,
    set: Annotated[
        list[str] | None,
        typer.Option(metavar="METHOD.OPTION=VALUE", help="Such as gem.variant=core."),
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", help="The 16-bit values that become black and white."),
    ] = None,
    about: Annotated[
        Path | None, typer.Option(help="Markdown for the top of the model card.")
    ] = None,
    risk: options.Risk = None,
    critical: options.Critical = None,
    critical_risk: options.CriticalRisk = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    torchscript: Annotated[
        bool, typer.Option("--torchscript", help="Export TorchScript as well as ONNX.")
    ] = False,
    seed: options.Seed = 0,
    device: Annotated[Device, typer.Option(help="Where to train.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on after a kill.")] = False,
    overwrite: options.Overwrite = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what the data can certify.")
    ] = False,
    tune_only: Annotated[
        bool, typer.Option("--tune-only", help="Stop before calibration, to try settings.")
    ] = False,
) -> None:
    """Train a model, export it and certify it on held-out images."""
    from demur.workflows.arguments import require_torch

    require_torch("train")
    from demur_training import train

    jobs.show_build(jobs.run(train, locals()))

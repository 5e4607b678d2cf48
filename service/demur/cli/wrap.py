"""`demur wrap`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import jobs, options
from demur.wrapping.conventions import Layout, OutputKind


def wrap(
    model_file: Annotated[Path, typer.Argument(help="ONNX, or the weights for --backbone.")],
    data: options.Data,
    out: options.Out,
    size: options.Size,
    classes: options.Classes = None,
    mean: options.Mean = "0,0,0",
    std: options.Std = "1,1,1",
    layout: Annotated[Layout, typer.Option(case_sensitive=False, help="Of its input.")] = "nchw",
    channels: options.InputChannels = "rgb",
    fit: options.InputFit = "resize",
    output: Annotated[OutputKind, typer.Option(help="What the model returns.")] = "logits",
    features: Annotated[
        str | None,
        typer.Option(metavar="NODE", help="ONNX only. Default: the last linear layer's input."),
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="The timm model that the weights are for. Needs torch.")
    ] = None,
    layer: Annotated[
        str | None,
        typer.Option(help="With --backbone: where CUPID goes. Default: before the last stage."),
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
    """Give your own model uncertainty, an OOD flag and a certificate, without retraining it.

    The images must be new to the model. demur cannot check that.
    """
    from demur import wrap

    jobs.show_build(jobs.run(wrap, locals()))

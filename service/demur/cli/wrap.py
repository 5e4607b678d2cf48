"""`demur wrap`."""

from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import typer

from demur.cli import options, wrap_options
from demur.schema.errors import UsageError
from demur.wrapping.conventions import InputForm


def wrap(
    model_file: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="ONNX, or the weights for --backbone."),
    ],
    data: options.Data,
    out: options.Out,
    size: wrap_options.Size,
    classes: wrap_options.Classes = None,
    mean: wrap_options.Mean = "0,0,0",
    std: wrap_options.Std = "1,1,1",
    layout: wrap_options.Layout = "nchw",
    channels: wrap_options.Channels = "rgb",
    fit: wrap_options.Fit = "resize",
    output: wrap_options.Output = "logits",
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
    from demur.cli.data import read_examples
    from demur.cli.wrap_steps import Job, wrap_model
    from demur.datasets import Columns
    from demur.wrapping.onnx_file import OnnxFile

    if backbone is None:
        if layer:
            raise UsageError("CUPID needs a torch model. Add --backbone, or drop --layer.")
        open_source = partial(OnnxFile, model_file, features=features)
    else:
        if features:
            raise UsageError("--features names a node of an ONNX file. Drop it, or --backbone.")
        opener = entry_points(group="demur.wrappers")["timm"].load()
        open_source = partial(opener, model_file, backbone=backbone, layer=layer)
    form = InputForm(
        mean=wrap_options.numbers(mean, option="--mean"),
        std=wrap_options.numbers(std, option="--std"),
        layout=layout,
        channels=channels,
    )
    columns = Columns(path=path_column, label=label_column, group=group_column)
    job = Job(
        examples=read_examples(data, columns=columns, part=part, usual_part="val"),
        classes=wrap_options.class_order(classes),
        size=size,
        fit=fit,
        form=form,
        output=output,
        seed=seed,
    )
    wrap_model(
        open_source,
        job,
        out=out,
        overwrite=overwrite,
        risk=risk,
        critical=critical,
        critical_risk=critical_risk,
    )

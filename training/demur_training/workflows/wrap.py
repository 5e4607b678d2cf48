"""`demur_training.wrap`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import typer
from torch import nn

from demur.cli.data import read_examples
from demur.cli.wrap_steps import Job, wrap_model
from demur.datasets import Columns
from demur.inference.model import Model, load
from demur.schema.errors import UsageError
from demur.wrapping.conventions import (
    ChannelOrder,
    InputForm,
    Layout,
    OutputKind,
    require_choice,
)
from demur_training.wrapping.torch_source import TorchSource


def wrap(
    module: nn.Module,
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    size: int,
    layer: str | None = None,
    classes: Sequence[str] | None = None,
    mean: Sequence[float] = (0, 0, 0),
    std: Sequence[float] = (1, 1, 1),
    layout: Layout = "nchw",
    channels: ChannelOrder = "rgb",
    fit: Literal["resize", "crop"] = "resize",
    output: OutputKind = "logits",
    risk: float = 0.01,
    critical: Sequence[str] = (),
    critical_risk: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Model:
    """Write a certified bundle of `module` to `out`, and return it loaded.

    The images in `data` must be new to the module, which demur cannot check. The module is not
    changed. CUPID goes after `layer`, a name from `module.named_modules()`; by default, before
    the last stage. The other options are those of `demur wrap`.

    If `risk` cannot be certified, the bundle is written all the same, and refers every image.
    """
    require_choice("fit", fit, Literal["resize", "crop"])
    if not 8 <= size <= 1024:
        raise UsageError(f"size must be from 8 to 1024 pixels, not {size}.")
    for name, share in (("risk", risk), ("critical_risk", critical_risk)):
        if share is not None and not 0 < share < 1:
            raise UsageError(f"{name} must be between 0 and 1, got {share}. For 5%, pass 0.05.")
    if isinstance(classes, str) or isinstance(critical, str):
        raise UsageError("classes and critical take a list of names, not one string.")
    form = InputForm(
        mean=tuple(map(float, mean)), std=tuple(map(float, std)), layout=layout, channels=channels
    )
    job = Job(
        examples=read_examples(Path(data), columns=Columns(), part=None, usual_part="val"),
        classes=None if classes is None else [str(name) for name in classes],
        size=size,
        fit=fit,
        form=form,
        output=output,
        seed=seed,
    )
    folder = Path(out).absolute()
    with suppress(typer.Exit):  # the command's exit code for a risk that is not certified
        wrap_model(
            partial(TorchSource, module, layer=layer),
            job,
            out=folder,
            overwrite=overwrite,
            risk=risk,
            critical=",".join(critical),
            critical_risk=critical_risk,
        )
    return load(folder)

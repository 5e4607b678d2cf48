"""`demur layers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from demur.cli import jobs, options
from demur.cli.output import show_json
from demur.cli.tables import show_section

if TYPE_CHECKING:
    from demur_training.wrapping.depth import ByDepth


def layers(
    weights: Annotated[Path, typer.Argument(help="safetensors, or a state_dict.")],
    data: options.Data,
    backbone: Annotated[str, typer.Option(help="The timm model that the weights are for.")],
    size: options.Size,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The SVG plot to write.")],
    layers: Annotated[
        str | None, typer.Option(metavar="A,..", help="Where to cut. Default: after each stage.")
    ] = None,
    ood: Annotated[
        Path | None, typer.Option(help="A folder of foreign images. Default: synthetic ones.")
    ] = None,
    classes: options.Classes = None,
    mean: options.Mean = "0,0,0",
    std: options.Std = "1,1,1",
    channels: options.InputChannels = "rgb",
    fit: options.InputFit = "resize",
    seed: options.Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    part: options.HeldOutPart = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
) -> None:
    """Fit CUPID at each layer, and plot how well it finds errors and foreign images.

    The images must be new to the model. Those that `demur wrap` calibrates on are left alone.
    """
    from demur.workflows.arguments import require_torch

    require_torch("layers")
    from demur_training.workflows.layers import compare_layers

    (show_json if as_json else _show)(jobs.run(compare_layers, locals()))


def _show(result: "ByDepth") -> None:
    title = f"AUROC on {result.images:,} images, of which the model gets {result.errors} wrong"
    targets = list(result.softmax)
    rows = [
        [each.layer, name, *(f"{found[t]:.3f}" for t in targets), f"{each.deviation:.2g}"]
        for each in result.layers
        for name, found in (("aleatoric", each.aleatoric), ("epistemic", each.epistemic))
    ]
    baseline = ["(output)", "softmax", *(f"{result.softmax[t]:.3f}" for t in targets), ""]
    header = ["Layer", "Score", *map(str.capitalize, targets), "Deviation"]
    show_section(title, (header, [*rows, baseline]))

"""What `demur` reaches through entry points. torch is imported only when it is needed."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from demur.cli import options, wrap_options
from demur.cli.output import say
from demur.cli.tables import show_heading, show_table
from demur.schema.errors import UsageError
from demur.wrapping.conventions import InputForm
from demur_training.cli.train import require_torch

if TYPE_CHECKING:
    from demur_training.wrapping.depth import ByDepth


def layers(
    weights: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="safetensors, or a state_dict.")
    ],
    data: options.Data,
    backbone: Annotated[str, typer.Option(help="The timm model that the weights are for.")],
    size: wrap_options.Size,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The SVG plot to write.")],
    layers: Annotated[
        str | None, typer.Option(metavar="A,..", help="Where to cut. Default: after each stage.")
    ] = None,
    ood: Annotated[
        Path | None, typer.Option(help="A folder of foreign images. Default: synthetic ones.")
    ] = None,
    classes: wrap_options.Classes = None,
    mean: wrap_options.Mean = "0,0,0",
    std: wrap_options.Std = "1,1,1",
    channels: wrap_options.Channels = "rgb",
    fit: wrap_options.Fit = "resize",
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
    require_torch("layers")
    from demur.cli import data as reading
    from demur.cli.wrap_steps import Job
    from demur.datasets import Columns
    from demur.datasets.synthetic.tuning_outliers import synthetic_outliers
    from demur_training.wrapping.cut import Cut
    from demur_training.wrapping.depth import compare_cuts, plot
    from demur_training.wrapping.weights import open_timm

    if out.suffix.casefold() != ".svg" or not out.parent.is_dir():
        raise UsageError(f"--out must be an .svg file in a folder that exists, not {str(out)!r}.")
    form = InputForm(
        mean=wrap_options.numbers(mean, option="--mean"),
        std=wrap_options.numbers(std, option="--std"),
        channels=channels,
    )
    columns = Columns(path=path_column, label=label_column, group=group_column)
    job = Job(
        examples=reading.read_examples(data, columns=columns, part=part, usual_part="val"),
        classes=wrap_options.class_order(classes),
        size=size,
        fit=fit,
        form=form,
        output="logits",
        seed=seed,
    )
    source = open_timm(weights, job.declared(), backbone=backbone)
    cuts = [Cut(source.model, name) for name in options.listed(layers) or source.model.stages()]
    images, parts = job.read(source)
    known = images.subset(parts["tune"])
    if ood:
        given = reading.read_unlabelled(ood)
        foreign = reading.load_labelled(given, [reading.UNLABELLED], job.preprocessing).store
    else:
        foreign = synthetic_outliers(known, seed=seed)["foreign"]
    say(f"Fitting the plug-in at {', '.join(cut.name for cut in cuts)}")
    result = compare_cuts(
        cuts, fit=images.subset(parts["plugin"]), known=known, foreign=foreign, seed=seed
    )
    out.write_text(plot(result), encoding="utf-8")
    if as_json:
        typer.echo(result.model_dump_json(indent=1))
    else:
        _show(result)
    say(f"Wrote {out}")


def _show(result: "ByDepth") -> None:
    show_heading(
        f"AUROC on {result.images:,} images, of which the model gets {result.errors} wrong"
    )
    targets = list(result.softmax)
    rows = [
        [each.layer, name, *(f"{found[t]:.3f}" for t in targets), f"{each.deviation:.2g}"]
        for each in result.layers
        for name, found in (("aleatoric", each.aleatoric), ("epistemic", each.epistemic))
    ]
    baseline = ["(output)", "softmax", *(f"{result.softmax[t]:.3f}" for t in targets), ""]
    show_table(["Layer", "Score", *map(str.capitalize, targets), "Deviation"], [*rows, baseline])

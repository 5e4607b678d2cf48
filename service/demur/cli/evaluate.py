"""`demur evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from demur.cli import options
from demur.schema.errors import UsageError


def evaluate(
    model: options.Model,
    data: options.Data,
    ood: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="A folder of foreign images. May be repeated."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OLD", help="Another model, to compare on the same images."),
    ] = None,
    risk: options.ServedRisk = None,
    allow_seen: Annotated[
        bool,
        typer.Option("--allow-seen", help="Also use images that the model was fitted or tuned on."),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    part: Annotated[
        options.Part | None, typer.Option(help="The part of a MedMNIST .npz. Default: test.")
    ] = None,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Measure a model on labelled images that it has never seen."""
    from demur.cli.data import read_examples, read_unlabelled
    from demur.cli.tables import show_heading, show_table, show_text
    from demur.cli.trials import Contender, judge
    from demur.datasets import Columns
    from demur.evaluation.figures import sections

    folders = _named_folders(ood or [])
    new = Contender.open(model, runtime=runtime, device=device, precision=precision)
    old = None
    if against is not None:
        old = Contender.open(against, runtime=runtime, device=device, precision=precision)
    columns = Columns(path=path_column, label=label_column, group=group_column)
    findings = judge(
        new,
        read_examples(data, columns=columns, part=part, usual_part="test"),
        ood={name: read_unlabelled(folder) for name, folder in folders.items()},
        against=old,
        risk=risk,
        allow_seen=allow_seen,
    )
    if as_json:
        typer.echo(findings.model_dump_json(indent=2, ensure_ascii=True))
        return
    for section in sections(findings):
        show_heading(section.title)
        show_table(*section.table)
        if section.note:
            show_text(section.note)


def _named_folders(pairs: list[str]) -> dict[str, Path]:
    folders = {}
    for pair in pairs:
        name, _, folder = pair.partition("=")
        if not (name and name.isprintable() and folder):
            raise UsageError(f"--ood takes NAME=DIR, such as photos=data/photos, not {pair!r}.")
        if name in folders:
            raise UsageError(f"--ood names {name!r} twice. Give each set its own name.")
        folders[name] = Path(folder).expanduser()  # A shell may leave a ~ after = alone.
    return folders

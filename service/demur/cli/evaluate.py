"""`demur evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from demur.cli import options
from demur.cli.output import say
from demur.schema.errors import UsageError


def evaluate(
    context: typer.Context,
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
    prevalence: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS=SHARE,..",
            help="Also estimate the figures at your own class mix, such as a=0.6,b=5%. Classes "
            "that are left out share the rest.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a printable sign-off report.")
    ] = None,
    thumbnails: Annotated[
        bool,
        typer.Option("--thumbnails", help="Put the accepted errors' pictures in the report."),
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
    from demur.bundle.contents import UpscaleBundle
    from demur.bundle.locate import find_bundle
    from demur.bundle.store import read_bundle
    from demur.cli.data import read_examples, read_unlabelled
    from demur.cli.tables import show_heading, show_table, show_text
    from demur.cli.trials import Contender, judge
    from demur.datasets import Columns
    from demur.reporting.evaluation_tables import sections
    from demur.reporting.html.page import write_report

    if report and (report.suffix.casefold() not in (".html", ".htm") or report.is_dir()):
        raise UsageError(f"--report takes a file name that ends in .html, not {str(report)!r}.")
    if thumbnails and not report:
        raise UsageError("--thumbnails are part of a report. Add --report FILE.html.")
    folders = _named_folders(ood or [])
    name, folder = find_bundle(model)
    if isinstance(bundle := read_bundle(folder), UpscaleBundle):
        from demur.cli.upscaling import evaluate_upscaler, refuse_other_options
        from demur.inference.graph_choice import RuntimeChoice
        from demur.inference.upscaler import Upscaler

        refuse_other_options(context, "--ood", "--allow-seen")
        upscaler = Upscaler(bundle, name=name, choice=RuntimeChoice(runtime, device, precision))
        evaluate_upscaler(
            upscaler, bundle, data, ood=folders, allow_seen=allow_seen, as_json=as_json
        )
        return
    new = Contender.open(bundle, name=name, runtime=runtime, device=device, precision=precision)
    old = None
    if against is not None:
        name, folder = find_bundle(against)
        old = Contender.open(
            read_bundle(folder), name=name, runtime=runtime, device=device, precision=precision
        )
    mix = None if prevalence is None else _class_shares(prevalence, new.classifier.info.classes)
    columns = Columns(path=path_column, label=label_column, group=group_column)
    examples = read_examples(data, columns=columns, part=part, usual_part="test")
    judged = judge(
        new,
        examples,
        ood={name: read_unlabelled(folder) for name, folder in folders.items()},
        against=old,
        risk=risk,
        allow_seen=allow_seen,
        prevalence=mix,
    )
    if as_json:
        typer.echo(judged.findings.model_dump_json(indent=2, ensure_ascii=True))
    else:
        for section in sections(judged.findings):
            show_heading(section.title)
            show_table(*section.table)
            if section.note:
                show_text(section.note)
    if report:
        write_report(replace(judged, pictured=examples) if thumbnails else judged, report)
        say(f"Wrote {report}")


def _class_shares(text: str, classes: Sequence[str]) -> dict[str, float]:
    shares = {}
    for pair in options.listed(text) or [text]:
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        except ValueError:
            share = -1
        if not (name and 0 <= share <= 1):
            raise UsageError(f"--prevalence takes CLASS=SHARE, as in a=0.6 or a=60%, not {pair!r}.")
        options.named_classes(name, classes, option="--prevalence")
        if name in shares:
            raise UsageError(f"--prevalence names {name!r} twice. Give each class one share.")
        shares[name] = share
    return shares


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

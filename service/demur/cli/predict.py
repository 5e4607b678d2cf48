"""`demur predict`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from demur.cli import options
from demur.cli.output import fail, placement, say, warn
from demur.schema.errors import DemurError, UsageError


def predict(
    context: typer.Context,
    model: options.Model,
    images: options.Images,
    risk: options.ServedRisk = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one Answer a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="Where a super-resolution model writes its PNGs. Default: upscaled."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those PNGs.")] = False,
    frame: Annotated[
        int | None, typer.Option(min=0, help="The frame of a stack or an animation, from 0.")
    ] = None,
    channels: Annotated[
        Literal["rgb", "bgr", "rgba", "bgra", "grey"] | None,
        typer.Option(help="The channel order of .npy arrays."),
    ] = None,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Answer for each image. A file that cannot be read fails alone, and the exit code is 1."""
    from demur.bundle.contents import UpscaleBundle
    from demur.bundle.locate import find_bundle
    from demur.bundle.store import read_bundle
    from demur.cli.answer_formats import csv_rows, json_lines, table_rows
    from demur.inference.classifier import Classifier
    from demur.inference.files import answer_files, list_files
    from demur.inference.graph_choice import RuntimeChoice

    if as_json and as_csv:
        raise UsageError("Choose --json or --csv, not both.")
    name, folder = find_bundle(model)
    if isinstance(bundle := read_bundle(folder), UpscaleBundle):
        from demur.cli.upscaling import refuse_other_options, upscale_files
        from demur.inference.graph_choice import RuntimeChoice
        from demur.inference.upscaler import Upscaler

        refuse_other_options(context, "--csv", "--out", "--overwrite", "--frame", "--channels")
        upscale_files(
            Upscaler(bundle, name=name, choice=RuntimeChoice(runtime, device, precision)),
            images,
            folder=out or Path("upscaled"),
            overwrite=overwrite,
            as_json=as_json,
            as_csv=as_csv,
            channels=channels,
            frame=frame,
        )
        return
    if out or overwrite:
        raise UsageError(
            f"{name} is a classifier, which writes no files. Drop --out and --overwrite."
        )
    classifier = Classifier(bundle, name=name, choice=RuntimeChoice(runtime, device, precision))
    certificate = classifier.certificate(risk)
    if not (as_json or as_csv):
        say(placement(classifier.info))
    if certificate is None:
        warn(f"{name} is not certified at its own risk, so it refers every image. Inspect it.")
    files, unlisted = list_files(images)
    for error in unlisted:
        fail(str(error))
    failed = bool(unlisted)
    classes = classifier.info.classes
    show = json_lines if as_json else csv_rows(classes) if as_csv else table_rows(classes, files)
    for file, result in answer_files(
        classifier, files, certificate=certificate, channels=channels, frame=frame
    ):
        show(file, result)
        if isinstance(result, DemurError):
            failed = True
            fail(f"{file}: {result}")
    if failed:
        raise typer.Exit(1)

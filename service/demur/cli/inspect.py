"""`demur inspect`."""

from typing import Annotated

import typer

from demur.cli import options


def inspect(
    model: options.Model,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print what GET /v1/models/NAME returns.")
    ] = False,
    runtime: options.GraphRuntime = "onnx",
    device: options.GraphDevice = "auto",
    precision: options.GraphPrecision = "auto",
) -> None:
    """Check that a model loads here, and show what it is certified for."""
    from demur.bundle.contents import CARD, UpscaleBundle
    from demur.bundle.locate import find_bundle
    from demur.bundle.store import read_bundle
    from demur.cli.summary import show_certificates
    from demur.cli.tables import show_heading, show_table, show_text
    from demur.inference.classifier import Classifier
    from demur.inference.graph_choice import RuntimeChoice
    from demur.reporting import bundle_tables

    name, folder = find_bundle(model)
    if isinstance(bundle := read_bundle(folder), UpscaleBundle):
        from demur.cli.upscaling import show_upscaler
        from demur.inference.graph_choice import RuntimeChoice
        from demur.inference.upscaler import Upscaler

        upscaler = Upscaler(bundle, name=name, choice=RuntimeChoice(runtime, device, precision))
        show_upscaler(upscaler, bundle, folder, as_json=as_json)
        return
    classifier = Classifier(bundle, name=name, choice=RuntimeChoice(runtime, device, precision))
    info, graph, manifest = classifier.info, classifier.graph, bundle.manifest
    if as_json:
        typer.echo(info.model_dump_json(indent=2, ensure_ascii=True))
        return

    show_heading(f"{name} {info.version}: {info.precision} on {info.runtime}, {info.device}")
    show_text(bundle_tables.claim(manifest, info.precision))
    show_text(bundle_tables.unit_note(graph.calibration.unit))
    show_certificates(bundle, info.precision)
    show_heading("The class mix that the certificates hold for")
    show_table(*bundle_tables.class_mix_table(manifest, graph))
    show_heading("Sources")
    sources = bundle_tables.source_table(graph.tuning)
    show_table(sources.header[:-1], [row[:-1] for row in sources.rows])
    if (gates := bundle_tables.gate_table(graph.tuning)).rows:
        show_heading("Gates")
        show_table(*gates)
    show_heading("Input and output")
    show_text(bundle_tables.preprocessing_note(manifest.preprocessing))
    show_text(f"Methods: {', '.join(info.methods)}.")
    if nulls := bundle_tables.null_fields(manifest, graph.tuning):
        show_text(f"Always null in an Answer: {', '.join(nulls)}.")
    show_text(f"The model card is {folder / CARD}.")

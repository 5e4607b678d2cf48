"""The model card: Markdown that travels in the bundle. It names no file and no path."""

import re
from collections.abc import Iterable, Iterator

from demur.bundle.contents import Bundle
from demur.policy.feasibility import percent
from demur.policy.gates import FALSE_FLAG_RATE
from demur.reporting import bundle_tables
from demur.reporting.bundle_tables import Table
from demur.schema.manifest import Inventory, Precision

# An underscore inside a word means nothing to Markdown, and class names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def model_card(bundle: Bundle) -> str:
    return "\n\n".join(block for block in _blocks(bundle) if block) + "\n"


def _blocks(bundle: Bundle) -> Iterator[str]:
    manifest = bundle.manifest
    served = bundle_tables.served_on_cpu(manifest)
    graph = manifest.graphs[served]
    yield "# Model card"
    yield _text(
        f"An image classifier with {len(manifest.classes)} classes, which accepts an image, asks "
        f"for a better picture, or refers it to a person. Methods: {', '.join(manifest.methods)}."
    )
    yield str(manifest.provenance.get("about", "")).strip()

    yield "## The claim"
    yield _text(bundle_tables.claim(manifest, served))
    yield bundle_tables.unit_note(graph.calibration.unit)
    yield "It does not cover:"
    yield _list(bundle_tables.NOT_COVERED)
    yield "The class mix that it was calibrated on:"
    yield markdown_table(bundle_tables.class_mix_table(manifest, graph))

    for precision in sorted(manifest.graphs, key=lambda each: each != served):
        yield from _graph(bundle, precision)

    yield "## Input and output"
    yield bundle_tables.preprocessing_note(manifest.preprocessing)
    if nulls := bundle_tables.null_fields(manifest, graph.tuning):
        yield f"These fields of the Answer are always null: {', '.join(f'`{n}`' for n in nulls)}."
    if made := [block for block in how_it_was_made(manifest) if block]:
        yield "## How it was made"
        yield from made


def _graph(bundle: Bundle, precision: Precision) -> Iterator[str]:
    manifest = bundle.manifest
    tuning, calibration = manifest.graphs[precision].tuning, manifest.graphs[precision].calibration
    yield f"## The {precision} graph, version {bundle.version(precision)}"
    if len(manifest.graphs) > 1:
        yield (
            "A CPU serves this graph. It was tuned and calibrated by itself."
            if precision == "int8"
            else "CUDA and TorchScript serve this graph, and so does `--precision float32`."
        )
    yield "### Certificates"
    if calibration.certificates:
        yield "Each row holds on its own. A request takes the largest risk at or below its own."
        yield markdown_table(bundle_tables.certificate_table(calibration.certificates))
    yield _list(bundle_tables.shortfalls(bundle, precision))
    yield (
        f"Prediction sets hold the true class for {percent(calibration.set_level)} of images, "
        "on average over all classes."
    )
    yield "### Sources"
    yield (
        "Each field has one source, chosen on the tune split before calibration. Probabilities "
        f"are scaled by a temperature of {tuning.temperature:.3g}."
    )
    yield markdown_table(bundle_tables.source_table(tuning))
    if (gates := bundle_tables.gate_table(tuning)).rows:
        yield "### Gates"
        yield (
            "Gates were fixed on the tune split. One for foreign or spoilt images stops "
            f"{percent(FALSE_FLAG_RATE)} of the tune images."
        )
        yield markdown_table(gates)


def how_it_was_made(manifest: Inventory) -> Iterator[str]:
    provenance = manifest.provenance
    if isinstance(splits := provenance.get("splits"), dict):
        yield markdown_table(Table(["Split", "Images"], [[k, f"{n:,}"] for k, n in splits.items()]))
    if isinstance(settings := provenance.get("training"), dict):
        yield markdown_table(
            Table(["Setting", "Value"], [[k, _value(v)] for k, v in settings.items()])
        )
    if outliers := provenance.get("outliers"):
        yield _text(f"Outliers: {outliers}")
    if isinstance(notes := provenance.get("notes"), list):
        yield _list(map(str, notes))
    yield _text(" ".join(str(provenance.get(key, "")) for key in ("retuned", "recalibrated")))


def _value(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _text(text: str) -> str:
    r"""Keep a user's words from being read as Markdown or HTML.

    >>> print(_text("<b>a_b | *c*"))
    \<b\>a_b \| \*c\*
    """
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def markdown_table(table: Table) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows) if table.rows else ""

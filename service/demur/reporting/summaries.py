"""What the commands print about a model, as sections of plain text."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from demur.bundle.contents import Bundle
from demur.datasets.splits import Splits
from demur.reporting import bundle_tables, rule_tables
from demur.reporting.bundle_tables import Section, Table
from demur.reporting.job_result import job_result
from demur.schema.manifest import Precision, Tuning
from demur.schema.model_info import AnyInfo

_NO_TABLE = Table([], [])


def model(info: AnyInfo, body: Iterable[Section], *, card: Path) -> list[Section]:
    title = f"{info.name} {info.version}: {info.precision} on {info.runtime}, {info.device}"
    return [Section(title, _NO_TABLE), *body, *_paragraphs(f"The model card is {card}.")]


def written(bundle: Bundle, out: object, advice: str) -> list[Section]:
    """The figures of the graph that a CPU serves, and then the result. The card has the rest."""
    served, policy = bundle_tables.served_on_cpu(bundle.manifest), bundle.manifest.policy
    tables = [each._replace(note="") for each in _certificates(bundle, served) if each.table.rows]
    return [
        *tables,
        job_result(policy, bundle.manifest.graphs[served].calibration, str(out), advice),
    ]


def too_few(splits: Splits, advice: str) -> Section:
    """In place of `written`, where not even a flawless model could be certified."""
    units, kind = len(set(splits.data.units)), splits.data.unit
    title = f"Not certified, and nothing is written: {units:,} {kind}s are too few for any claim."
    return Section(title, _NO_TABLE, f"Next: {advice}")


def tuned(tuning: Tuning, figures: Mapping[str, float], *, images: int) -> Section:
    note = (
        f"Accuracy {figures['accuracy']:.1%}, and balanced accuracy "
        f"{figures['balanced_accuracy']:.1%}. One image is {1 / images:.1%} of this split."
    )
    return Section(f"On {images:,} tune images", bundle_tables.source_table(tuning), note)


def classifier(bundle: Bundle, precision: Precision) -> Iterator[Section]:
    manifest, graph = bundle.manifest, bundle.manifest.graphs[precision]
    unit_note = bundle_tables.unit_note(graph.calibration.unit)
    yield from _paragraphs(
        *rule_tables.all_claims(manifest.policy, graph.calibration).values(), unit_note
    )
    yield from _certificates(bundle, precision)
    mix = bundle_tables.class_mix_table(manifest, graph)
    yield Section("The class mix that the certificates hold for", mix)
    header, rows = bundle_tables.source_table(graph.tuning)
    yield Section("Sources", Table(header[:-1], [row[:-1] for row in rows]))
    if (gates := bundle_tables.gate_table(graph.tuning)).rows:
        yield Section("Gates", gates)
    preprocessing = bundle_tables.preprocessing_note(manifest.preprocessing)
    yield Section("Input and output", _NO_TABLE, preprocessing)
    if backbone := bundle_tables.backbone_note(manifest):
        yield from _paragraphs(backbone)
    yield from _paragraphs(f"Methods: {', '.join(manifest.methods)}.")
    if nulls := bundle_tables.null_fields(manifest, graph.tuning):
        yield from _paragraphs(f"Always null in an Answer: {', '.join(nulls)}.")


def _certificates(bundle: Bundle, precision: Precision) -> Iterator[Section]:
    calibration = bundle.manifest.graphs[precision].calibration
    title = f"Certificates of the {precision} graph, version {bundle.version(precision)}"
    title += ", for single images" * bool(bundle.manifest.policy.series)
    yield rule_tables.labels_section(title, calibration)
    yield from rule_tables.sections(bundle.manifest.policy, calibration)


def _paragraphs(*texts: object) -> Iterator[Section]:
    return (Section("", _NO_TABLE, str(text)) for text in texts)

"""What `train`, `wrap` and `calibrate` say before and after they certify."""

from collections.abc import Callable, Mapping
from pathlib import Path

import typer

from demur.bundle.contents import Bundle
from demur.bundle.store import write_bundle
from demur.certify.calibration import drawn_units
from demur.cli.data import beside, write_splits
from demur.cli.options import EXIT_NOT_CERTIFIED
from demur.cli.output import say, warn
from demur.cli.tables import show_heading, show_table, show_text
from demur.datasets.labelled import LabelledImages
from demur.policy.certificate import certificate_at
from demur.policy.feasibility import percent
from demur.reporting import bundle_tables
from demur.reporting.card import model_card
from demur.reporting.html.page import write_report
from demur.reporting.html.report_data import ReportData
from demur.schema.arrays import Ints
from demur.schema.manifest import Policy, Precision


def show_outlook(policy: Policy, data: LabelledImages) -> None:
    """Say which risks the calibration split `data` is large enough to certify."""
    section, warnings = bundle_tables.outlook(policy, data)
    show_heading(section.title)
    show_table(*section.table)
    for warning in warnings:
        warn(warning)
    show_text(section.note)


def show_certificates(bundle: Bundle, precision: Precision) -> None:
    show_heading(f"Certificates of the {precision} graph, version {bundle.version(precision)}")
    if certificates := bundle.manifest.graphs[precision].calibration.certificates:
        show_table(*bundle_tables.certificate_table(certificates))
    for remark in bundle_tables.shortfalls(bundle, precision):
        show_text(remark)


def finish(
    bundle: Bundle,
    out: Path,
    *,
    data: LabelledImages,
    parts: Mapping[str, Ints],
    seed: int,
    overwrite: bool,
    on_written: Callable[[], None] = lambda: None,
) -> None:
    """Write the bundle, its splits and its report, and show its certificates.

    `parts` holds each split's positions in `data`, and `seed` is what it was certified with. Exit
    with 3 if the risk asked for has no certificate.
    """
    folder = beside(out, "")  # First, because writing may replace the working directory.
    write_bundle(bundle.with_card(model_card(bundle)), out, overwrite=overwrite)
    write_splits(folder, data, parts)
    on_written()
    manifest = bundle.manifest
    for precision in manifest.graphs:
        show_certificates(bundle, precision)
    served = bundle_tables.served_on_cpu(manifest)
    show_heading(f"Wrote {out}")
    show_text(bundle_tables.claim(manifest, served))
    _write_report(bundle, folder, drawn_units(data.subset(parts["calibration"]), seed=seed))
    certificates = manifest.graphs[served].calibration.certificates
    if certificate_at(certificates, manifest.policy.risk) is None:
        lowest = f"ask for --risk {certificates[0].risk:g}, or " if certificates else ""
        warn(
            f"{percent(manifest.policy.risk)} is not certified. To get answers, {lowest}mend the "
            "cause above and run demur calibrate on a new sample. Do not try seeds until one "
            "passes: that voids the claim."
        )
        raise typer.Exit(EXIT_NOT_CERTIFIED)


def _write_report(bundle: Bundle, folder: Path, units: LabelledImages) -> None:
    file = beside(folder, ".report.html")
    try:
        file.unlink(missing_ok=True)  # An earlier bundle's report must not pass for this one's.
        write_report(ReportData.of_calibration(bundle, units, name=folder.name), file)
    except Exception as error:  # Hours of training must not end as a failure over a report.
        warn(f"The bundle is complete, but has no report: {error} Try demur evaluate --report.")
    else:
        say(f"Wrote {file}")

"""The last steps of a job that certifies: the bundle, and the files beside it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from demur.bundle.contents import AnyBundle, Bundle
from demur.bundle.interrupts import uninterrupted
from demur.bundle.store import write_bundle
from demur.certify.gate_check import strict_gates
from demur.certify.split_choice import can_certify_anything
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.evaluation.advice import Advice, Step, before_any_test, on_result
from demur.policy.rules import has_passed
from demur.progress import Progress, WarningRecorder
from demur.reporting import bundle_tables, summaries
from demur.reporting.bundle_tables import Section
from demur.reporting.card import model_card
from demur.reporting.html.page import write_report
from demur.reporting.html.report_data import ReportData
from demur.reporting.job_result import failures
from demur.reporting.within_reach import within_reach
from demur.runtimes import Runtime
from demur.schema.certificates import Certificate
from demur.schema.manifest import Manifest, Policy, Precision
from demur.text import csv_writer
from demur.workflows.arguments import StrPath

_REPORT = ".report.html"


@dataclass(frozen=True, kw_only=True)
class BuildResult:
    """What a job that certifies returns. It describes the graph that a CPU serves."""

    splits: Mapping[str, int]
    """How many images each split has."""
    warnings: Sequence[str]
    folder: Path | None = None
    """The bundle. None if the job was asked to stop before it, or another process writes it."""
    version: str | None = None
    certified: bool | None = None
    """Whether the risk asked for is certified: for series if they were asked for, and with strata
    in at least one. With critical classes, triage must also be able to call `clear` and `urgent`.
    None if no risk was tested."""
    certificates: Sequence[Certificate] = ()
    report: Path | None = None
    tune: Mapping[str, float] | None = None
    """After `tune_only`: the accuracy and balanced accuracy on the tune split."""
    next_step: Step | None = None
    """What will help most, as the summary's last line explains."""
    summary: Sequence[Section] = field(default=(), repr=False)
    """The tables that the command prints at the end."""


def beside(out: StrPath, suffix: str) -> Path:
    """The absolute path `<out><suffix>`, also where `out` is given as `.` or `..`."""
    folder = Path(os.path.normpath(Path(out).absolute()))
    return folder.with_name(folder.name + suffix)


def show_within_reach(
    policy: Policy, calibration: LabelledImages, progress: Progress, *, new_gates: bool = True
) -> None:
    """Say which risks the calibration split is large enough to certify."""
    section, warnings = within_reach(policy, calibration, new_gates=new_gates)
    progress.table(section.title, *section.table, section.note)
    for warning in warnings:
        progress.warn(warning)


def too_few(
    old: Manifest,
    policy: Policy,
    splits: Splits,
    progress: WarningRecorder,
    *,
    new_gates: bool = True,
) -> BuildResult | None:
    """The job's result, if not even a flawless model could be certified in place of `old`."""
    if can_certify_anything(policy, splits.calibration, new_gates=new_gates):
        return None
    step, words = before_any_test(old, policy, splits, new_gates=new_gates)
    return BuildResult(
        splits=splits.sizes,
        warnings=progress.warnings,
        certified=False,
        next_step=step,
        summary=[summaries.too_few(splits, words)],
    )


def publish(
    bundle: Bundle,
    splits: Splits,
    out: StrPath,
    *,
    seed: int,
    overwrite: bool,
    progress: WarningRecorder,
    cached: Mapping[Precision, Runtime] | None = None,
    advice: Advice | None = None,
) -> BuildResult:
    """Write the bundle, its splits and its report. `seed` is the one that it was certified with.

    `advice` is given where another model would do better than this one.
    """
    provenance = {**bundle.manifest.provenance, "left_out": {**progress.left_out}}
    manifest = bundle.manifest.model_copy(update={"provenance": provenance})
    bundle = Bundle(manifest, bundle.files, bundle.groups)
    listing = [["path", "label", "group", "split"], *splits.listing()]
    folder = write_model(bundle.with_card(model_card(bundle)), listing, out, overwrite=overwrite)
    report = _write_report(bundle, folder, splits.calibration, seed, progress, cached)
    policy, served = bundle.manifest.policy, bundle_tables.served_on_cpu(bundle.manifest)
    calibration = bundle.manifest.graphs[served].calibration
    if warning := strict_gates(bundle, served):
        progress.warn(warning)
    for failure in failures(policy, calibration):
        progress.fall_short(failure)
    claims = calibration.certified("label", series=bool(policy.series))
    step, words = advice or on_result(str(out), bundle, served, splits)
    return BuildResult(
        splits=splits.sizes,
        warnings=progress.warnings,
        folder=folder,
        version=bundle.version(served),
        certified=has_passed(policy, calibration),
        certificates=[*map(Certificate.of, claims)],
        report=report,
        next_step=step,
        summary=summaries.written(bundle, out, words),
    )


@uninterrupted()
def write_model(
    bundle: AnyBundle, splits: Iterable[Sequence[str]], out: StrPath, *, overwrite: bool
) -> Path:
    """Write the bundle and the table of its splits, and return the bundle's folder.

    The table lies beside the bundle, not in it, because file names can identify people.
    """
    folder = beside(out, "")  # First, because writing may replace the working directory.
    table = beside(folder, ".splits.csv")
    outdated = table, beside(folder, _REPORT)
    write_bundle(bundle, Path(out), overwrite=overwrite, outdated=outdated)
    with table.open("w", encoding="utf-8") as file:
        write = csv_writer(file)
        for row in splits:
            write(row)
    return folder


def _write_report(
    bundle: Bundle,
    folder: Path,
    split: LabelledImages,
    seed: int,
    progress: Progress,
    cached: Mapping[Precision, Runtime] | None,
) -> Path | None:
    file = beside(folder, _REPORT)
    try:
        data = ReportData.of_calibration(
            bundle, split, name=folder.name, seed=seed, cached=cached, progress=progress
        )
        write_report(data, file)
    except Exception as error:  # Hours of training must not end as a failure over a report.
        progress.warn(
            f"The bundle is complete, but has no report: {error} Try demur evaluate --report."
        )
        return None
    progress.note(f"Wrote {file}")
    return file

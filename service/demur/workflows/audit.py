"""The job behind `demur audit`."""

from datetime import UTC, datetime
from pathlib import Path

from demur.monitoring import audit_sheet
from demur.monitoring.audit import (
    AuditReport,
    Case,
    assess,
    check_critical,
    draw,
    one_of_each_group,
    single_images,
    whole_series,
)
from demur.monitoring.log_reader import read_logs
from demur.progress import SILENT, Progress
from demur.schema.errors import UsageError
from demur.workflows.arguments import Count, Names, Paths, Seed, StrPath, checked, named_classes


@checked
def audit(
    logs: Paths,
    *,
    sample: StrPath | None = None,
    labels: StrPath | None = None,
    referred: StrPath | None = None,
    critical: Names | None = None,
    series: bool = False,
    size: Count = 300,
    seed: Seed = 0,
    images: Paths | None = None,
    model: str | None = None,
    version: str | None = None,
    risk: float | None = None,
    source: str | None = None,
    since: datetime | None = None,
    progress: Progress | None = None,
) -> AuditReport | None:
    """Write a sheet of sampled or referred cases; or read `labels` back, and return the verdict."""
    progress, folders = progress or SILENT, [Path(each) for each in images or ()]
    if [sample, labels, referred].count(None) != 2:
        raise UsageError("Choose one of --sample FILE.csv, --labels FILE.csv, --referred FILE.csv.")
    if (target := sample or referred) and Path(target).exists():
        raise UsageError(f"{target} exists, and may hold someone's labels. Choose another name.")
    if critical and referred:
        raise UsageError("--critical draws a sample. Use it with --sample.")

    def is_wanted(case: Case) -> bool:
        record = case.record
        return (
            model in (None, record.model)
            and version in (None, record.version)
            and source in (None, record.source)
            and (since is None or record.time >= since.replace(tzinfo=since.tzinfo or UTC))
            and risk in (None, case.serving.risk)
        )

    records = read_logs(dict.fromkeys(map(Path, logs)), warn=progress.warn)
    cases = filter(is_wanted, (whole_series if series else single_images)(records))
    if labels:
        sheet = audit_sheet.read_sheet(Path(labels), cases)
        if critical and {*critical} != {*sheet.critical}:
            raise UsageError(
                f"{labels} was not drawn with these critical classes. Leave out --critical, or "
                "draw a new sample with it."
            )
        return assess(sheet)
    if sample:
        units = one_of_each_group(cases, seed=seed)
        drawn = draw((c for c in units if critical or c.verdict.label), size=size, seed=seed)
        classes = [*drawn[0].record.answer.probabilities]
        critical = named_classes(critical or (), classes, option="--critical")
        if critical:
            check_critical(drawn, critical)
        audit_sheet.write_sample(Path(sample), drawn, folders, progress, critical=critical)
    elif referred:
        audit_sheet.write_referred(Path(referred), cases, folders, progress)
    return None

"""The job behind `demur audit`."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from demur.monitoring import audit_sheet
from demur.monitoring.audit import AuditReport, accepted, assess, certified, check_critical, draw
from demur.monitoring.log_reader import LoggedRecord, read_logs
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
    uncertified: Counter[str] = Counter()

    def is_wanted(record: LoggedRecord) -> bool:
        is_in_scope = (
            record.series is None  # A series' frames are no random sample, and none is acted on.
            and model in (None, record.model)
            and version in (None, record.version)
            and source in (None, record.source)
            and (since is None or record.time >= since.replace(tzinfo=since.tzinfo or UTC))
        )
        guarantee = record.answer.guarantee
        if is_in_scope and not guarantee:
            uncertified[record.version] += 1
        return is_in_scope and risk in (None, guarantee and guarantee.risk)

    records = filter(is_wanted, read_logs(dict.fromkeys(map(Path, logs)), warn=progress.warn))
    if labels:
        sheet = audit_sheet.read_sheet(Path(labels), certified(records))
        if critical and {*critical} != {*sheet.critical}:
            raise UsageError(
                f"{labels} was not drawn with these critical classes. Leave out --critical, or "
                "draw a new sample with it."
            )
        return assess(sheet)
    if sample:
        cases = draw((certified if critical else accepted)(records), size=size, seed=seed)
        classes = [*cases[0].record.answer.probabilities]
        critical = named_classes(critical or (), classes, option="--critical")
        if critical:
            check_critical(cases, critical)
            if left_out := uncertified[cases[0].claim.version]:
                progress.warn(
                    f"{left_out:,} answers had no certificate, and cannot be drawn. All were "
                    "withheld, so the share of critical images missed may read too high."
                )
        audit_sheet.write_sample(Path(sample), cases, folders, progress, critical=critical)
    elif referred:
        audit_sheet.write_referred(Path(referred), records, folders, progress)
    return None

"""The job behind `demur audit`."""

from datetime import UTC, datetime
from pathlib import Path

from demur.monitoring import audit_sheet
from demur.monitoring.audit import AuditReport, accepted, assess, draw
from demur.monitoring.log_reader import LoggedRecord, read_logs
from demur.progress import SILENT, Progress
from demur.schema.errors import UsageError
from demur.workflows.arguments import Count, Paths, Seed, StrPath, checked


@checked
def audit(
    logs: Paths,
    *,
    sample: StrPath | None = None,
    labels: StrPath | None = None,
    referred: StrPath | None = None,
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

    def is_wanted(record: LoggedRecord) -> bool:
        guarantee = record.answer.guarantee
        return (
            record.series is None  # A series' frames are no random sample, and none is acted on.
            and model in (None, record.model)
            and version in (None, record.version)
            and risk in (None, guarantee and guarantee.risk)
            and source in (None, record.source)
            and (since is None or record.time >= since.replace(tzinfo=since.tzinfo or UTC))
        )

    records = filter(is_wanted, read_logs(dict.fromkeys(map(Path, logs)), warn=progress.warn))
    if labels:
        labelled, sampled = audit_sheet.read_sheet(Path(labels), accepted(records))
        return assess(labelled, sampled=sampled)
    if sample:
        cases = draw(accepted(records), size=size, seed=seed)
        audit_sheet.write_sample(Path(sample), cases, folders, progress)
    elif referred:
        audit_sheet.write_referred(Path(referred), records, folders, progress)
    return None

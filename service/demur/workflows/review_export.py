"""The job behind `demur review export`."""

import math
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from demur.bundle.interrupts import uninterrupted
from demur.datasets.exports import TABLE
from demur.progress import SILENT, Progress
from demur.schema.errors import UsageError
from demur.workflows.arguments import StrPath, checked


class Export(NamedTuple):
    data: Path
    """What `train` and `calibrate` take as DATA."""
    counts: dict[str, int]
    is_random: bool


@checked
def export(
    store: StrPath,
    *,
    out: StrPath,
    audit_only: bool = False,
    since: datetime | None = None,
    before: datetime | None = None,
    model: str | None = None,
    version: str | None = None,
    progress: Progress | None = None,
) -> Export:
    """Write the labelled cases of a review store to `out`. A failure leaves nothing there."""
    from demur.review.database import Database  # SQLAlchemy is slow to import.
    from demur.review.export import Wanted, choose_cases, write_cases

    wanted = Wanted(model, version, audit_only, _seconds(since, 0), _seconds(before, math.inf))
    progress, folder = progress or SILENT, Path(out).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{out} exists, and is not an empty folder. Choose another name.")
    with closing(Database(str(store), create=False)) as database:
        chosen = choose_cases(database, wanted, progress)
        # An empty folder may be a mount or the working directory, so it is filled, not replaced.
        is_new = not folder.exists()
        folder.mkdir(0o750, parents=True, exist_ok=True)
        try:
            with TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
                counts = write_cases(database, chosen, Path(partial), progress=progress)
                with uninterrupted():
                    for entry in [*Path(partial).iterdir()]:
                        entry.rename(folder / entry.name)
        finally:
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
    return Export(Path(out, TABLE), dict(counts), audit_only)


def _seconds(time: datetime | None, otherwise: float) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else otherwise

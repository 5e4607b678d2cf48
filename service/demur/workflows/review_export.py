"""The job behind `demur review export`."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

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
    model: str | None = None,
    progress: Progress | None = None,
) -> Export:
    """Write the labelled cases of a review store to `out`. A failure leaves it empty."""
    from demur.review.database import Database  # SQLAlchemy is slow to import.
    from demur.review.export import TABLE, choose_cases, write_cases

    progress, folder = progress or SILENT, Path(out).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{out} exists, and is not an empty folder. Choose another name.")
    with closing(Database(str(store), create=False)) as database:
        rows = choose_cases(database, model=model, audit_only=audit_only, progress=progress)
        # An empty folder may be a mount or the working directory, so it is filled, not replaced.
        folder.mkdir(0o750, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
            counts, has_folders = write_cases(
                database, rows, Path(partial), audit_only=audit_only, progress=progress
            )
            for entry in [*Path(partial).iterdir()]:
                entry.rename(folder / entry.name)
    # Given the folder, calibrate warns of an unread table. For training, folders can be moved.
    data = Path(out) if has_folders and not audit_only else Path(out, TABLE)
    return Export(data, dict(counts), audit_only)

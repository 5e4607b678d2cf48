"""`demur review`."""

from collections.abc import Callable

import typer

from demur.cli.command import command
from demur.cli.tables import show_section
from demur.text import counted
from demur.workflows import review_export

review = typer.Typer(no_args_is_help=True, help="Use the cases that demur serve --review stored.")


@review.command("export")
@command(
    review_export.export,
    store="What --review was given: a file, or postgresql://...",
    out="A new or empty folder.",
    audit_only="Only the audit sample, which is random, so that demur calibrate takes it.",
    since="Only groups that first came at or after this time, in UTC unless it names a zone.",
    before="Only those that came before this one. Train on these, and certify on the later ones.",
    model="Whose cases, if the store has several models'.",
    version="Take the cases with this version's classes. Default: the latest version's.",
)
def export(run: Callable[[], review_export.Export]) -> None:
    """Write the labelled cases as a data set."""
    data, counts, is_random = run()
    note = f"They are a random sample, so demur calibrate takes {data}."
    if not is_random:
        note = f"Add {data} to the data of demur train. To certify, export --audit-only."
    rows = [[label, f"{count:,}"] for label, count in sorted(counts.items())]
    show_section(
        f"Wrote {counted(sum(counts.values()), 'image')}", (["Label", "Images"], rows), note
    )

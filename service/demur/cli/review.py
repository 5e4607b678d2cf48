"""`demur review`."""

from collections.abc import Callable

import typer

from demur.cli.command import command
from demur.cli.tables import show_section
from demur.schema.answer import OTHER
from demur.workflows import review_export

review = typer.Typer(no_args_is_help=True, help="Use the cases that demur serve --review stored.")


@review.command("export")
@command(
    review_export.export,
    store="What --review was given: a file, or postgresql://...",
    out="A new or empty folder.",
    audit_only="Only the audit sample, which is random, so that demur calibrate takes it.",
    model="Whose cases, if the store has several models'.",
)
def export(run: Callable[[], review_export.Export]) -> None:
    """Write the labelled cases as a data set."""
    data, counts, is_random = run()
    note = f"They are a random sample, so demur calibrate takes {data}."
    if not is_random:
        note = f"demur train takes {data}. It is no random sample: certify on --audit-only."
        if OTHER in counts:
            note += f" To keep {OTHER} from becoming a class, move those images to --outliers."
    rows = [[label, f"{count:,}"] for label, count in sorted(counts.items())]
    show_section(f"Wrote {sum(counts.values()):,} images", (["Label", "Images"], rows), note)

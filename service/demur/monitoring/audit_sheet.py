"""The audit's CSV sheets: writing them, and reading one back from a spreadsheet."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from demur.datasets import find_images
from demur.datasets.examples import composed, listing, loosely
from demur.datasets.table import read_labels
from demur.monitoring.audit import Case
from demur.monitoring.log_reader import LoggedRecord
from demur.policy.binomial import max_errors, min_units
from demur.progress import Progress
from demur.schema.errors import DatasetError
from demur.text import csv_writer

KEY_COLUMN = "case"
NO_CLASS = "other"
_WHICH_IMAGE = ("file", "id", "time", "source", "image_sha256")
_NAME = re.compile(r"case-\d{1,9}-of-(?P<size>\d{1,9})-(?P<key>[0-9a-f]{16})")


def case_name(case: Case, *, number: int, size: int) -> str:
    """Name a row so that no spreadsheet reads a number or a date. `size` reveals deleted rows."""
    return f"case-{number:0{len(str(size))}}-of-{size}-{case.key}"


def read_sheet(file: Path, cases: Iterable[Case]) -> tuple[list[tuple[Case, str]], int]:
    """Return the labelled cases with their true classes, and how many cases were drawn."""
    rows, sizes, problems = [], set(), []
    for line, name, label in read_labels(file, key=KEY_COLUMN):
        if match := _NAME.fullmatch(name.lower()):
            rows.append((line, match["key"], label))
            sizes.add(int(match["size"]))
        else:
            problems.append((line, f"{name[:60]!r} is not a case as demur audit wrote it"))
    keys = {key for _, key, _ in rows}
    found: dict[str, Case] = {}
    for case in cases:
        if (key := case.key) in keys:
            found.setdefault(key, case)
    if keys and not found:
        raise DatasetError(f"No case in {file} is in these logs. Name those it was drawn from.")

    truths: dict[str, str] = {}
    for line, key, label in rows:
        try:
            if key not in found:
                raise DatasetError("the case is not in these logs; name all it was drawn from")
            if label:
                truth = class_of(label, found[key].record.answer.probabilities)
                if truths.setdefault(key, truth) != truth:
                    raise DatasetError(f"an earlier row labels this case {truths[key]!r}")
        except DatasetError as error:
            problems.append((line, str(error)))
    if problems:
        lines = (f"line {line}: {problem}" for line, problem in sorted(problems))
        raise listing(f"Fix these rows of {str(file)!r}:", lines)
    if not truths:
        raise DatasetError(f"{file} has no labels. Fill in its label column, and save it as CSV.")
    size = sizes.pop()
    if sizes or len(keys) > size or len({case.claim for case in found.values()}) > 1:
        raise DatasetError(f"{file} mixes the rows of several samples. Audit each on its own.")
    return [(found[key], truth) for key, truth in truths.items()], size


def class_of(label: str, classes: Collection[str]) -> str:
    for names in (classes, [NO_CLASS]):
        for spelling in (composed, loosely):
            matches = [name for name in names if spelling(name) == spelling(label)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise DatasetError(f"{label!r} may be {' or '.join(matches)}; spell it exactly")
    raise DatasetError(f"{label[:60]!r} is not one of {', '.join([*classes, NO_CLASS])}")


def write_sample(
    file: Path, cases: Sequence[Case], images: Sequence[Path], progress: Progress
) -> None:
    """Write the sheet to label. It omits the model's answers, which could sway the labeller."""
    files, size = _by_hash(images), len(cases)
    rows = [
        [case_name(case, number=number, size=size), None, *_which_image(case.record, files)]
        for number, case in enumerate(cases, 1)
    ]
    _write(file, [KEY_COLUMN, "label", *_WHICH_IMAGE], rows)
    if images and (lost := sum(case.record.image_sha256 not in files for case in cases)):
        progress.warn(
            f"{lost:,} of the cases have no file under --images. Find them by id or time."
        )
    classes = ", ".join(cases[0].record.answer.probabilities)
    progress.note(f"Wrote {size:,} cases to {file}. Label each as {classes} or {NO_CLASS}.")
    risk = cases[0].claim.risk
    if (allowed := max_errors(units=size, risk=risk)) >= 0:
        progress.note(
            f"They confirm a risk of {risk:g} if at most {allowed} of the answers are wrong."
        )
    else:
        progress.warn(f"It takes {min_units(risk=risk)} cases to confirm a risk of {risk:g}.")


def write_referred(
    file: Path, records: Iterable[LoggedRecord], images: Sequence[Path], progress: Progress
) -> None:
    files = _by_hash(images)
    rows = [
        [*_which_image(r, files), r.model, r.version, r.answer.best_guess, "|".join(d.reasons)]
        for r in records
        if (d := r.answer.decision).action == "refer"
    ]
    _write(file, [*_WHICH_IMAGE, "model", "version", "best_guess", "reasons"], rows)
    progress.note(f"Wrote {len(rows):,} referred cases to {file}.")


def _by_hash(folders: Sequence[Path]) -> dict[str, str]:
    files = find_images(folders)
    return {hashlib.sha256(file.read_bytes()).hexdigest(): str(file) for file in files}


def _which_image(record: LoggedRecord, files: dict[str, str]) -> list[str | None]:
    time = record.time.isoformat(timespec="seconds")
    return [files.get(record.image_sha256), record.id, time, record.source, record.image_sha256]


def _write(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("x", encoding="utf-8-sig", newline="") as text:  # Excel needs the mark.
        write = csv_writer(text)
        for row in (header, *rows):
            write(row)

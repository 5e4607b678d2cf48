"""The audit's CSV sheets: writing them, and reading one back from a spreadsheet."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from demur.claims.binomial import max_errors, min_units
from demur.datasets import find_images
from demur.datasets.examples import composed, loosely, one_error
from demur.datasets.table import read_labels
from demur.monitoring.audit import Case, Sample
from demur.monitoring.log_reader import LoggedRecord
from demur.progress import Progress
from demur.schema.errors import DatasetError
from demur.text import csv_writer

KEY_COLUMN = "case"
NO_CLASS = "other"
_WHICH_IMAGE = ("file", "id", "time", "source", "image_sha256")
_NAME = re.compile(
    r"case-\d{1,9}-of-(?P<size>\d{1,9})-(?P<critical>(?:c\d{1,6}-)*)(?P<key>[0-9a-f]{16})"
)


def case_name(case: Case, *, number: int, size: int, critical: Collection[str] = ()) -> str:
    """Name a row so that no spreadsheet reads a number or a date.

    It says how the sample was drawn, which no one may choose after seeing the labels: its `size`,
    which also reveals deleted rows, and the places of any critical classes.
    """
    classes = enumerate(case.record.answer.probabilities)
    places = "".join(f"c{place}-" for place, name in classes if name in critical)
    return f"case-{number:0{len(str(size))}}-of-{size}-{places}{case.key}"


def read_sheet(file: Path, cases: Iterable[Case]) -> Sample:
    rows, draws, problems = [], set(), []
    for line, name, label in read_labels(file, key=KEY_COLUMN):
        if match := _NAME.fullmatch(name.lower()):
            rows.append((line, match["key"], label))
            draws.add((int(match["size"]), match["critical"]))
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
        raise one_error(f"Fix these rows of {str(file)!r}:", lines)
    if not truths:
        raise DatasetError(f"{file} has no labels. Fill in its label column, and save it as CSV.")
    size, places = draws.pop()
    if draws or len(keys) > size or len({case.claim for case in found.values()}) > 1:
        raise DatasetError(f"{file} mixes the rows of several samples. Audit each on its own.")
    classes = enumerate(found[rows[0][1]].record.answer.probabilities)
    critical = [name for place, name in classes if f"c{place}-" in places]
    in_order = dict.fromkeys(key for _, key, _ in rows)
    return Sample([(found[key], truths.get(key)) for key in in_order], size, critical)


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
    file: Path,
    cases: Sequence[Case],
    images: Sequence[Path],
    progress: Progress,
    *,
    critical: Collection[str],
) -> None:
    """Write the sheet to label. It omits the model's answers, which could sway the labeller."""
    files, size = _by_hash(images), len(cases)
    name = partial(case_name, size=size, critical=critical)
    rows = [
        [name(case, number=number), None, *_which_image(case.record, files)]
        for number, case in enumerate(cases, 1)
    ]
    _write(file, [KEY_COLUMN, "label", *_WHICH_IMAGE], rows)
    if images and (lost := sum(case.record.image_sha256 not in files for case in cases)):
        progress.warn(
            f"{lost:,} of the cases have no file under --images. Find them by id or time."
        )
    classes = ", ".join(cases[0].record.answer.probabilities)
    progress.note(f"Wrote {size:,} cases to {file}. Label each as {classes} or {NO_CLASS}.")
    risk, answered = cases[0].claim.risk, sum(bool(case.record.answer.label) for case in cases)
    if (allowed := max_errors(units=answered, risk=risk)) >= 0:
        progress.note(
            f"They confirm a risk of {risk:g} if at most {allowed} of the answers are wrong."
        )
    else:
        progress.warn(
            f"It takes {min_units(risk=risk)} accepted cases to confirm a risk of {risk:g}."
        )
    if critical and (level := cases[0].guarantee.critical_risk):
        expected = sum(c.record.answer.probabilities[each] for c in cases for each in critical)
        (progress.note if expected >= min_units(risk=level) else progress.warn)(
            f"It takes {min_units(risk=level)} truly critical cases to confirm a critical risk of "
            f"{level:g}. The model expects {expected:.0f} among these."
        )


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

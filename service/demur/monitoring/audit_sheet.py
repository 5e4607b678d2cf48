"""The audit's CSV sheets: writing them, and reading one back from a spreadsheet."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from demur.claims.binomial import ONE_SAMPLE
from demur.datasets import find_images
from demur.datasets.examples import composed, loosely, one_error
from demur.datasets.table import read_labels
from demur.monitoring.audit import Case, Sample, is_one_certificate, limits_of
from demur.policy.bounds import BOUNDS
from demur.progress import Progress
from demur.schema.answer import OTHER
from demur.schema.errors import DatasetError
from demur.text import counted, csv_writer

KEY_COLUMN = "case"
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
        raise DatasetError(
            f"No case in {file} is in these logs. Name those it was drawn from, "
            "with --series if that was given."
        )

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
    if draws or len(keys) > size or not is_one_certificate([c.serving for c in found.values()]):
        raise DatasetError(f"{file} mixes the rows of several samples. Audit each on its own.")
    classes = enumerate(found[rows[0][1]].record.answer.probabilities)
    critical = [name for place, name in classes if f"c{place}-" in places]
    in_order = dict.fromkeys(key for _, key, _ in rows)
    return Sample([(found[key], truths.get(key)) for key in in_order], size, critical)


def class_of(label: str, classes: Collection[str]) -> str:
    for names in (classes, [OTHER]):
        for spelling in (composed, loosely):
            matches = [name for name in names if spelling(name) == spelling(label)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise DatasetError(f"{label!r} may be {' or '.join(matches)}; spell it exactly")
    raise DatasetError(f"{label[:60]!r} is not one of {', '.join([*classes, OTHER])}")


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
        [name(case, number=number), None, *_which_image(case, files)]
        for number, case in enumerate(cases, 1)
    ]
    _write(file, [KEY_COLUMN, "label", *_WHICH_IMAGE], rows)
    if images and (lost := sum(not {*case.hashes} <= files.keys() for case in cases)):
        progress.warn(
            f"{lost:,} of the cases have no file under --images. Find them by id or time."
        )
    classes = ", ".join(cases[0].record.answer.probabilities)
    progress.note(f"Wrote {counted(size, 'case')} to {file}. Label each as {classes} or {OTHER}.")
    if critical and cases[0].record.series:
        progress.note("If any image of a series is critical, give the series that image's class.")
    expected = sum(c.record.answer.probabilities[each] for c in cases for each in critical)
    sizes = {"accepted": sum(bool(case.verdict.label) for case in cases)}
    sizes |= {"critical": round(expected), "non-critical": size - round(expected)}
    tested = limits_of(cases, all_decisions=bool(critical))[None]
    for bound, level in ((BOUNDS[each], level) for each, level in tested.items()):
        units, claim = sizes.get(bound.population, size), f"a {bound.level_name} of {level:g}"
        about = f"about {units:,} {bound.population}" if bound.counts_all else f"{units:,} accepted"
        if (allowed := ONE_SAMPLE.most_failures(units, level)) >= 0:
            progress.note(
                f"It has {about} cases. They confirm {claim} if at most {allowed} are "
                f"{bound.failed}."
            )
        else:
            least = ONE_SAMPLE.least_units(level)
            progress.warn(
                f"It takes {least} {bound.population} cases to confirm {claim}. It has {about}."
            )
    if left := [
        BOUNDS[n].title.lower()
        for n in limits_of(cases, all_decisions=True)[None]
        if n not in tested
    ]:
        progress.note(f"It does not test: {', '.join(left)}. For those, draw it with --critical.")


def write_referred(
    file: Path, cases: Iterable[Case], images: Sequence[Path], progress: Progress
) -> None:
    files = _by_hash(images)
    rows = [
        [*_which_image(c, files), *c.serving[:2], c.record.answer.best_guess, "|".join(d.reasons)]
        for c in cases
        if (d := c.verdict.decision).action == "refer"
    ]
    _write(file, [*_WHICH_IMAGE, "model", "version", "best_guess", "reasons"], rows)
    progress.note(f"Wrote {counted(len(rows), 'referred case')} to {file}.")


def _by_hash(folders: Sequence[Path]) -> dict[str, str]:
    files = find_images(folders)
    return {hashlib.sha256(file.read_bytes()).hexdigest(): str(file) for file in files}


def _which_image(case: Case, files: dict[str, str]) -> list[str | None]:
    """A series lists all of its frames."""
    record, paths = case.record, "|".join(filter(None, map(files.get, case.hashes)))
    time = record.time.isoformat(timespec="seconds")
    return [paths, record.id, time, record.source, "|".join(case.hashes)]


def _write(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("x", encoding="utf-8-sig", newline="") as text:  # Excel needs the mark.
        write = csv_writer(text)
        for row in (header, *rows):
            write(row)

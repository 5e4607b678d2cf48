"""The audit's CSV on its way back from a spreadsheet."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from demur.datasets.examples import composed, listing, loosely
from demur.datasets.table import read_labels
from demur.monitoring.audit import Case
from demur.schema.errors import DatasetError

KEY_COLUMN = "case"
NO_CLASS = "other"
_NAME = re.compile(r"case-\d{1,9}-of-(?P<size>\d{1,9})-(?P<key>[0-9a-f]{16})")


def case_name(case: Case, *, number: int, size: int) -> str:
    """No spreadsheet takes it for a number or a date, and its `size` shows up deleted rows."""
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
                truth = _class_of(label, found[key].record.answer.probabilities)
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


def _class_of(label: str, classes: Collection[str]) -> str:
    for names in (classes, [NO_CLASS]):
        for spelling in (composed, loosely):
            matches = [name for name in names if spelling(name) == spelling(label)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise DatasetError(f"{label!r} may be {' or '.join(matches)}; spell it exactly")
    raise DatasetError(f"{label[:60]!r} is not one of {', '.join([*classes, NO_CLASS])}")

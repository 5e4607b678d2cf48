"""Puts the classes in the order of their grades, or refuses to guess it."""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from demur.datasets.examples import visibly
from demur.progress import Progress
from demur.schema.answer import OTHER
from demur.schema.errors import UsageError
from demur.schema.manifest import Policy
from demur.text import some_of
from demur.workflows.arguments import named_classes
from demur.workflows.options import PolicyOptions

# Only at the start of a name is a dash a minus sign.
_NUMBERED = re.compile(r"(\D*?)((?:^-)?[0-9]{1,30}(?:\.[0-9]{1,30})?)(.*)")


def asks_for_grades(options: PolicyOptions, previous: Policy) -> bool:
    if options["grades"] is not None:
        return bool(options["grades"])
    return bool(previous.grades) if options["ordered"] is None else options["ordered"]


def resolve_grades(
    classes: Sequence[str], options: PolicyOptions, previous: Policy
) -> tuple[tuple[str, ...], int]:
    """The classes from the lowest grade up, and how many grades a label may be off."""
    given, within = options["grades"], options["within"]
    if not {*previous.grades} & {*classes}:  # Classes that are all new inherit no order.
        previous = Policy()
    if not asks_for_grades(options, previous):
        if within:
            raise UsageError("--within counts grades. Add --ordered, or list them with --grades.")
        return (), 0
    kept = previous.grades if {*previous.grades} == {*classes} else None
    if not (given or kept or options["ordered"]):
        raise UsageError(
            f"The model's grades are {', '.join(previous.grades)}, but the data has "
            f"{', '.join(classes)}. List the new order with --grades, or drop it with --grades ''."
        )
    grades = _checked(given, classes) if given else kept or _by_number(classes)
    within = previous.within if within is None else within
    if within > len(grades) - 2:
        raise UsageError(
            f"With {len(grades)} grades and --within {within}, no label could be wrong. Pass "
            f"--within {len(grades) - 2}{' or less' * (len(grades) > 2)}."
        )
    return grades, within


def show_grades(policy: Policy, progress: Progress) -> None:
    grades, within = policy.grades, policy.within
    if not grades:
        return
    progress.note(f"The grades, lowest first: {', '.join(grades)}.")
    numbers = _numbers(grades) or []
    steps = [abs(high - low) for low, high in pairwise(numbers)]
    if steps and max(steps) > 1.5 * min(steps):
        place = steps.index(max(steps))
        progress.warn(
            f"Grades count by their place, so {grades[place + 1]!r} is one grade from "
            f"{grades[place]!r}. If a grade belongs between them, add images of it."
        )
    if always := grades[len(grades) - 1 - within : within + 1]:
        progress.warn(
            f"No grade is more than {within} from {some_of(always)}, so such a label is wrong only "
            f"for an image of {OTHER}."
        )


def _checked(given: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    if OTHER in given:
        raise UsageError(f"--grades names {OTHER}, which is always an error. Leave it out.")
    named_classes(given, classes, option="--grades")
    if twice := [name for name, count in Counter(given).items() if count > 1]:
        raise UsageError(f"--grades names {some_of(twice)} twice. Name each class once.")
    if missing := [name for name in classes if name not in given]:
        raise UsageError(
            f"--grades lacks {some_of(missing)}. Every class needs its place. To train without "
            f"one that is no grade, label its images {OTHER}."
        )
    return tuple(given)


def _by_number(classes: Sequence[str]) -> tuple[str, ...]:
    if (numbers := _numbers(classes)) is None:
        raise UsageError(
            f"The names {some_of(classes)} do not show the order of their grades. List the "
            "classes from the lowest grade up, as in --grades none,mild,severe."
        )
    return tuple(name for _, name in sorted(zip(numbers, classes, strict=True)))


def _numbers(names: Sequence[str]) -> list[Fraction] | None:
    """Each name's number, if only that differs, or if the names are numbered one after another.

    >>> [bool(_numbers(each)) for each in (["R2", "R10"], ["0 none", "1 mild"], ["1 cm", "5 mm"])]
    [True, True, False]
    """
    found = [match for name in names if (match := _NUMBERED.fullmatch(visibly(name)))]
    numbers = [Fraction(each[2]) for each in found]
    if len({*numbers}) < len(names) or len({each[1] for each in found}) > 1:
        return None
    first = min(numbers)
    is_a_list = first in (0, 1) and {*numbers} == {first + step for step in range(len(names))}
    return numbers if is_a_list or len({each[3] for each in found}) == 1 else None

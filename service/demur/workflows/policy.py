"""From the policy options of a job that certifies to a Policy that the data fits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from demur.datasets import Example
from demur.datasets.headings import names_a_person
from demur.datasets.labelled import LabelledImages
from demur.progress import Progress
from demur.schema.errors import DatasetError, UsageError
from demur.schema.manifest import BY_LABEL, Policy
from demur.text import some_of
from demur.workflows.arguments import named_classes
from demur.workflows.grades import resolve_grades
from demur.workflows.options import PolicyOptions

_DEFAULT_RISK = 0.05  # of critical misses, and of false alarms
_MAX_SITES = 100
DEFAULT_POLICY = Policy()


def strata_columns(options: PolicyOptions, previous: Policy) -> tuple[str, ...]:
    """The further column, if any, that has to be read for `--strata`."""
    chosen = _strata(options["strata"], previous)
    return () if chosen in (None, BY_LABEL) else (str(chosen),)


def resolve_policy(classes: Sequence[str], options: PolicyOptions, previous: Policy) -> Policy:
    """What is not given stays as in `previous`, or takes its default."""
    chosen = tuple(name for name in classes if name in previous.critical)
    if options["critical"] is not None:
        chosen = named_classes(options["critical"], classes, option="--critical")
    critical_risk, false_alarm_risk = options["critical_risk"], options["false_alarm_risk"]
    if not chosen and (critical_risk or false_alarm_risk):
        flag = "--critical-risk" if critical_risk else "--false-alarm-risk"
        raise UsageError(f"{flag} needs critical classes. Name them with --critical.")
    if len(chosen) == len(classes):
        raise UsageError("--critical names every class. Leave at least one that is safe.")
    if chosen:
        critical_risk = critical_risk or previous.critical_risk or _DEFAULT_RISK
        false_alarm_risk = false_alarm_risk or previous.false_alarm_risk or _DEFAULT_RISK
    strata = _strata(options["strata"], previous)
    series = previous.series if options["series"] is None else options["series"]
    grades, within = resolve_grades(classes, options, previous)
    return Policy(
        risk=options["risk"] or previous.risk,
        critical=chosen,
        critical_risk=critical_risk,
        false_alarm_risk=false_alarm_risk,
        strata=strata,
        stratum_names=tuple(classes) if strata == BY_LABEL else (),
        series=series or None,
        grades=grades,
        within=within,
    )


def for_data(policy: Policy, examples: Sequence[Example]) -> Policy:
    """Name the strata that a column holds, and refuse data that cannot make series."""
    if policy.series:
        check_series(policy, examples)
    if policy.strata and policy.strata != BY_LABEL:
        return policy.model_copy(update={"stratum_names": _sites(examples, policy.strata)})
    return policy


def _strata(given: str | None, previous: Policy) -> str | None:
    if given is None:
        return previous.strata
    return BY_LABEL if given.strip().casefold() == BY_LABEL else given.strip() or None


def _sites(examples: Sequence[Example], column: str) -> tuple[str, ...]:
    if all(each.values[column] == each.label for each in examples):
        raise UsageError(
            f"{column!r} holds the true labels, which a request cannot name. For a threshold on "
            "each predicted class, pass --strata label."
        )
    names = sorted({each.values[column] for each in examples} - {""})
    if not 0 < len(names) <= _MAX_SITES:
        raise DatasetError(
            f"--strata needs a column with 1 to {_MAX_SITES} different values, such as the "
            f"site, and {column!r} has {len(names):,}."
        )
    if names_a_person(column) or all(each.values[column] == each.group for each in examples):
        raise UsageError(
            f"{column!r} names patients or groups, and the bundle would show their ids to anyone. "
            "Give --strata a column such as the site."
        )
    return tuple(names)


def check_series(policy: Policy, examples: Sequence[Example]) -> None:
    if any(each.group is None for each in examples):
        raise DatasetError(
            "--series needs a CSV with a group for each image, such as its track or lesion. Name "
            "that column with --group-column, or pass --series 0."
        )
    if (mixed := _of_several_labels(examples, {})) and not policy.critical:
        raise DatasetError(
            f"A series has one label, but {len(mixed):,} groups have several: {some_of(mixed)}. "
            "Group the images by track or lesion, or name --critical classes for triage alone."
        )


def check_joined_series(
    policy: Policy, examples: Sequence[Example], data: LabelledImages, progress: Progress
) -> None:
    """Groups of one label each may still have been joined, once their images were read."""
    if not policy.series or _of_several_labels(examples, {}):
        return
    if not (mixed := _of_several_labels(examples, data.group_aliases)):
        return
    message = (
        f"The groups {some_of(mixed)} differ in label from others with which they share an image, "
        "a near copy or a DICOM patient. Such groups are one unit, and a series has one label, so "
        "no label of a series can be certified. Remove the shared images, or those groups."
    )
    if not policy.critical:
        raise DatasetError(message)
    progress.warn(message)


def _of_several_labels(examples: Sequence[Example], joined: Mapping[str, str]) -> list[str]:
    """The groups whose unit has several labels. `joined` names the unit of a group in another."""
    units = {str(each.group): joined.get(str(each.group), each.group) for each in examples}
    labels = defaultdict(set)
    for each in examples:
        labels[units[str(each.group)]].add(each.label)
    return [group for group, unit in units.items() if len(labels[unit]) > 1]

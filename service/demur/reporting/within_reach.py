"""What a calibration split is large enough to certify, said before any model has read it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from demur.certify.needs import Need, needs
from demur.datasets.labelled import LabelledImages
from demur.policy.labels import risks_to_certify
from demur.reporting.bundle_tables import Section, Table, unit_note
from demur.schema.manifest import Policy
from demur.text import counted, percent


def within_reach(
    policy: Policy, data: LabelledImages, *, new_gates: bool = True
) -> tuple[Section, list[str]]:
    """The table for the calibration split `data`, and its warnings."""
    asked, rows = list(needs(policy, data, new_gates=new_gates)), []
    for need in asked:
        is_risk = need.bound.name == "errors" and not need.series and need.stratum is None
        for level in risks_to_certify(policy) if is_risk else [need.level]:
            scope = " for series" * need.series + (f" in {need.stratum}" if need.stratum else "")
            words = _best_case(
                need._replace(level=level), "series" if need.series else f"{data.unit}s"
            )
            rows.append([f"{need.bound.level_name} {percent(level)}{scope}", words])
    title = f"What {len(set(data.units)):,} calibration {data.unit}s can certify, at best"
    section = Section(
        title, Table(["Bound", "At best"], rows), " ".join(_notes(asked, policy, data))
    )
    return section, list(dict.fromkeys(_warnings(asked, policy, data)))


def _best_case(need: Need, units: str) -> str:
    words = f"needs {need.least:,} {need.bound.population} {units} with no error"
    if (allowed := need.test.most_failures(need.units, need.level)) < 0:
        there = {0: "are none", 1: "is only 1"}.get(need.units, f"are only {need.units:,}")
        return f"out of reach: {words}, and there {there}"
    return f"within reach: {words}; all {need.units:,} would allow {counted(allowed, 'error')}"


def _notes(asked: Sequence[Need], policy: Policy, data: LabelledImages) -> Iterator[str]:
    units = {*data.units}
    whole = (each for each in asked if each.bound.name == "errors" and each.stratum is None)
    if any(each.units < len(units) for each in whole):
        yield "The rows leave out the few that the gates will stop."
    if policy.critical and not policy.series:
        yield "With critical classes, the real test of a risk can be stricter than this."
    yield unit_note(data.unit)
    if data.groups and (loose := len(units & data.unnamed)):
        yield f"No group was given for {loose:,} of them, so those are assumed to be independent."


def _warnings(asked: Sequence[Need], policy: Policy, data: LabelledImages) -> Iterator[str]:
    short = (each for each in asked if each.units < each.least)
    for (bound, series), lacking in groupby(short, lambda each: (each.bound, each.series)):
        level = bound.level_name + " for series" * series
        strata = [f"{e.stratum!r} ({e.least - e.units:,} more)" for e in lacking if e.stratum]
        if strata:
            yield (
                f"These strata need more {bound.population} {data.unit}s for the "
                f"{level}: {', '.join(strata)}. Until then none is "
                f"{bound.decided} there."
            )
        elif bound.remedy:
            effect = f"so no {'series' if series else data.unit} is {bound.decided}"
            yield f"The {level} is out of reach, {effect}. {bound.remedy}"
    if policy.sites and (unnamed := data.values[policy.strata or ""].count("")):
        yield f"{unnamed:,} calibration images have no {policy.strata}, and count in no stratum."
    if policy.series and policy.series > (longest := max(Counter(data.units).values())):
        yield (
            f"--series is {policy.series}, but the longest calibration series has {longest} "
            "frames. A series will end there."
        )

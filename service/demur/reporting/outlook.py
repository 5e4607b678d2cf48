"""What a calibration split is large enough to certify, said before any model has read it."""

from collections import Counter
from collections.abc import Iterator

from demur.claims.binomial import DELTA, min_units
from demur.datasets.labelled import LabelledImages
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import best_case
from demur.policy.certificate import policies_to_certify
from demur.policy.strata import stratum_delta, stratum_of
from demur.policy.triage import SIDE_DELTA
from demur.policy.units import share_of_group
from demur.reporting.bundle_tables import Section, Table, unit_note
from demur.schema.manifest import Policy
from demur.text import percent

_Line = tuple[str, str] | str
"""A row of the table, or a warning."""


def outlook(policy: Policy, data: LabelledImages) -> tuple[Section, list[str]]:
    """The table for the calibration split `data`, and its warnings."""
    lines = [*_bounds(policy, data), *_strata(policy, data), *_series(policy, data)]
    title = f"What {len(set(data.units)):,} calibration {data.unit}s can certify, at best"
    table = Table(["Bound", "Outlook"], [each for each in lines if isinstance(each, tuple)])
    warnings = [each for each in lines if isinstance(each, str)]
    return Section(title, table, unit_note(data.unit)), warnings


def _bounds(policy: Policy, data: LabelledImages) -> Iterator[_Line]:
    weights, critical = share_of_group(data.units), policy.critical_mask(data.classes)
    for name, level in (levels(policy) | levels(policy, "triage")).items():
        bound = BOUNDS[name]
        if policy.strata and name == "errors":
            continue  # Each stratum has its own row, and all the units together certify nothing.
        if bound.decision == "triage":
            delta, tested, effect = SIDE_DELTA, {level}, f"The {bound.level_name} is out of reach."
        else:
            delta = stratum_delta(policy) if policy.strata else DELTA
            tested = {levels(each)[name] for each in policies_to_certify(policy)}
            effect = (
                f"Every risk is tested together with the {bound.population} bound, so none can be "
                "certified."
            )
        units, what = (
            bound.most_units(data.labels, weights, critical),
            f"{bound.population} {data.unit}s",
        )
        for each in sorted(tested):
            words = best_case(risk=each, units=units, what=what, delta=delta)
            yield f"{bound.level_name} {percent(each)}", words
        if bound.remedy and units < min_units(risk=level, delta=delta):
            yield f"{effect} {bound.remedy}"


def _strata(policy: Policy, data: LabelledImages) -> Iterator[_Line]:
    if not policy.strata:
        return
    names = stratum_of(policy, data.classes, data.labels, data.values.get(policy.strata))
    sizes = dict.fromkeys((*policy.stratum_names, ""), 0.0)
    for name, weight in zip(names, share_of_group(data.units), strict=True):
        if name in sizes:
            sizes[name] += weight
    delta, short = stratum_delta(policy), []
    needed = min_units(risk=policy.risk, delta=delta)
    for name in policy.stratum_names:
        units = round(sizes[name])
        words = best_case(risk=policy.risk, units=units, what=f"accepted {data.unit}s", delta=delta)
        yield f"risk {percent(policy.risk)} in {name}", words
        if units < needed:
            short.append(f"{name!r} ({needed - units:,} more)")
    if short:
        yield f"These strata need more {data.unit}s, and will be referred: {', '.join(short)}."
    if unnamed := names.count(""):
        yield f"{unnamed:,} calibration images have no {policy.strata}, and count in no stratum."


def _series(policy: Policy, data: LabelledImages) -> Iterator[_Line]:
    if not policy.series:
        return
    lengths = Counter(data.units).values()
    words = best_case(risk=policy.risk, units=len(lengths), what="accepted series")
    yield f"risk {percent(policy.risk)} for series", words
    if policy.series > max(lengths):
        yield (
            f"--series is {policy.series}, but the longest calibration series has {max(lengths)} "
            "frames. The certificate does not cover longer ones."
        )

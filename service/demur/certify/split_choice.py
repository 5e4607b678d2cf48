"""Chooses how much of the data calibrates, from its labels alone and before any model reads it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from demur.certify.needs import Need, needs
from demur.datasets.labelled import LabelledImages
from demur.datasets.splits import Splits
from demur.policy.labels import risks_to_certify
from demur.schema.errors import DatasetError
from demur.schema.manifest import Policy

Shares: TypeAlias = Mapping[str, float]
ROOM = 2
"""A bound's least size assumes that every unit is accepted, and that none is wrong."""
_SHOWS_A_SHARE = 5


def choose_split(
    policy: Policy, choices: Sequence[Shares], draw: Callable[[Shares], Splits]
) -> tuple[Shares, Splits]:
    """The first choice with room for every bound that any can meet, or else with the most room.

    Each of the `choices` calibrates on more than the last. If none can certify the risk asked for,
    the lowest one that the bundle will also test takes its place.
    """
    offered = possible_splits(choices, draw)
    first = next(offered)
    if all(each.units >= ROOM * each.least for each in needs(policy, first[1].calibration)):
        return first
    drawn = [first, *offered]
    largest = drawn[-1][1].calibration
    policy = next(_reachable(policy, largest), policy)
    possible = {_key(each) for each in needs(policy, largest) if each.units >= each.least}
    if shortfall(_on_labels(needs(policy, largest))) > 1:
        possible = {key for key in possible if key[0] != "label"}

    def room(choice: tuple[Shares, Splits]) -> float:
        found = needs(policy, choice[1].calibration)
        return sum(min(each.units / each.least, ROOM) for each in found if _key(each) in possible)

    return max(drawn, key=room)


def possible_splits(
    choices: Sequence[Shares], draw: Callable[[Shares], Splits]
) -> Iterator[tuple[Shares, Splits]]:
    """The first choice, and the next ones until they leave too little for the other splits."""
    yield choices[0], draw(choices[0])
    with suppress(DatasetError):
        yield from ((shares, draw(shares)) for shares in choices[1:])


def _at_best(need: Need) -> float:
    return need.least / need.units if need.units else math.inf


def shortfall(asked: Iterable[Need], times: Callable[[Need], float] = _at_best) -> float:
    """How many times larger the split must be, for the bound that is furthest off."""
    ratios = defaultdict(list)
    for each in asked:
        ratios[each.bound, each.series].append(times(each))
    return max(map(min, ratios.values()), default=0)  # One stratum is enough for a certificate.


def growth(
    policy: Policy, data: LabelledImages, *, new_gates: bool = True, critical_share: float = 0
) -> float:
    """How many times larger the calibration split `data` should be, for every bound asked for.

    Chance decides how many of the new units a bound will count, so there is room for a poor draw.
    `critical_share` is the usual one, for a split with too few critical units to show its own.
    A bound that counts no unit is taken at its best: as if it would count every new one.
    """
    total = len(set(data.units))

    def times(need: Need) -> float:
        missing, among = need.least - need.units, float(need.units)
        if missing <= 0:
            return _at_best(need)
        if need.bound.population == "critical" and not need.stratum and among < _SHOWS_A_SHARE:
            among = critical_share * total or among
        if not among:
            return math.inf if need.stratum else 1 + missing / total
        is_random = need.bound.counts_all or need.stratum
        spread = math.sqrt(missing * (1 - among / total)) if is_random else 0
        return 1 + (missing + 2 * spread) / among

    asked = [*needs(policy, data, new_gates=new_gates)]
    counted = {(each.bound, each.series) for each in asked if each.units}
    # A bound that counts no unit in any stratum is sized as if there were no strata.
    sized = (e if (e.bound, e.series) in counted else e._replace(stratum=None) for e in asked)
    return shortfall(sized, times)


def further_units(
    policy: Policy,
    splits: Splits,
    *,
    new_gates: bool = True,
    critical_share: float = 0,
    at_least: float = 1,
) -> str:
    """How many more units the data needs for all that was asked, in words.

    `at_least` is how many times larger it must be for other reasons.
    """
    data, units = splits.calibration, f"{splits.data.unit}s"
    times = max(growth(policy, data, new_gates=new_gates, critical_share=critical_share), at_least)
    more = math.ceil(len(set(splits.data.units)) * (times - 1))
    rare = [e for e in needs(policy, data, new_gates=new_gates) if e.bound.population == "critical"]
    if rare and not critical_share and not any(each.units for each in rare):
        goal = f"enough to calibrate on {max(each.least for each in rare):,} critical ones"
        return f"at least {about(more)} more {units} ({goal})"
    return f"about {about(more)} more {units}"


def about(count: float) -> str:
    """
    >>> about(1234), about(7.2)
    ('1,300', '10')
    """
    step = max(10 ** (math.floor(math.log10(max(count, 1))) - 1), 10)
    return f"{math.ceil(count / step) * step:,}"


def can_certify_anything(policy: Policy, calibration: LabelledImages, *, new_gates: bool) -> bool:
    """Whether a flawless model would get labels at any risk that is tested, or a triage call."""
    asked = needs(policy, calibration, new_gates=new_gates)
    has_triage = any(each.units >= each.least for each in asked if each.bound.rule != "label")
    return has_triage or any(_reachable(policy, calibration, new_gates=new_gates))


def _reachable(
    policy: Policy, calibration: LabelledImages, *, new_gates: bool = True
) -> Iterator[Policy]:
    """The policy at each tested risk, from its own upwards, at which labels are within reach."""
    for risk in sorted(risk for risk in risks_to_certify(policy) if risk >= policy.risk):
        looser = policy.model_copy(update={"risk": risk})
        if 0 < shortfall(_on_labels(needs(looser, calibration, new_gates=new_gates))) <= 1:
            yield looser


def _on_labels(asked: Iterable[Need]) -> Iterator[Need]:
    return (each for each in asked if each.bound.rule == "label")


def _key(need: Need) -> tuple[str, str, bool, str | None]:
    return need.bound.rule, need.bound.name, need.series, need.stratum

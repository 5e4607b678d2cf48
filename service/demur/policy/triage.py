"""Triage: clear, unsure or urgent, by the summed probability of the critical classes.

Each threshold is an order statistic of the calibration scores (Tong, Feng and Li, 2018), so it
needs no tune data.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from demur.claims.binomial import DELTA, p_value, passing_p_values
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Outcomes, is_critical
from demur.schema.answer import Call, Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Policy, TriageRule

SIDE_DELTA = DELTA / 2
"""An even share. A side with too few units to pass at this is never called."""
_LEAST_GAIN = 1.05


class Calls(NamedTuple):
    cleared: Bools
    urgent: Bools

    def counts(self, among: Bools) -> dict[Call, int]:
        clear, urgent = (int(each[among].sum()) for each in self)
        return {"clear": clear, "unsure": int(among.sum()) - clear - urgent, "urgent": urgent}


def critical_score(probabilities: Floats, critical: Bools) -> Floats:
    total: Floats = probabilities.sum(1, where=critical)
    return total


def call(score: float, *, gated: bool, rule: TriageRule) -> Call:
    """An image that is gated, or meets both thresholds or neither, is unsure."""
    low = rule.clear_below is not None and score < rule.clear_below
    high = rule.urgent_above is not None and score > rule.urgent_above
    return "unsure" if gated or low == high else "clear" if low else "urgent"


def calls(score: Floats, *, gated: Bools, rule: TriageRule) -> Calls:
    rows = zip(score.tolist(), gated.tolist(), strict=True)
    made = np.array([call(each, gated=stopped, rule=rule) for each, stopped in rows], dtype=str)
    return Calls(made == "clear", made == "urgent")


def certify_triage(
    score: Floats, labels: Ints, *, gated: Bools, critical: Bools, policy: Policy, unit: Unit
) -> TriageRule | None:
    """Set both thresholds on independent units. None if `policy` asks for no triage."""
    if not (asked := levels(policy, "triage")):
        return None
    truly = is_critical(labels, critical)
    # A gated image stays in the denominator, at the end of the scale where it is never called.
    worst_first = {
        "triage_misses": np.sort(np.where(gated, 1, score)[truly]),
        "false_alarms": np.sort(np.where(gated, 0, score)[~truly])[::-1],
    }
    allowed = allowances({name: (len(worst_first[name]), level) for name, level in asked.items()})
    cuts = {name: float(worst_first[name][most]) for name, most in allowed.items()}
    rule = TriageRule(
        clear_below=cuts.get("triage_misses"),
        urgent_above=cuts.get("false_alarms"),
        confidence_level=1 - DELTA,
        unit=unit,
        bounds={},
        critical_calls={},
        safe_calls={},
    )
    made = calls(score, gated=gated, rule=rule)
    outcomes = Outcomes(labels, labels, np.zeros_like(gated), critical, *made)
    bounds = {}
    for name in allowed:
        among, fails = BOUNDS[name].count(outcomes)
        failures, units = int(fails[among].sum()), int(among.sum())
        bounds[name] = BoundCount(level=asked[name], failures=failures, units=units)
    counts = {"critical_calls": made.counts(truly), "safe_calls": made.counts(~truly)}
    return rule.model_copy(update={"bounds": bounds, **counts})


def allowances(sides: Mapping[str, tuple[int, float]]) -> dict[str, int]:
    """How many failures each side may have, from its units and its level alone.

    A cut that allows k failures breaks its level with a chance of at most their p-value, and the
    two chances must add up to DELTA at most. One more failure is worth most to the scarcer side,
    so the shares are uneven where that raises the product of the cuts' ranks by over 5%.

    >>> allowances({"triage_misses": (300, 0.05), "false_alarms": (2000, 0.01)})
    {'triage_misses': 7, 'false_alarms': 11}
    >>> allowances({"triage_misses": (130, 0.05), "false_alarms": (700, 0.05)})  # evenly, 1 and 23
    {'triage_misses': 2, 'false_alarms': 21}
    """
    chances = {name: passing_p_values(units=n, risk=level) for name, (n, level) in sides.items()}
    even = {name: int(np.sum(each <= SIDE_DELTA)) for name, each in chances.items()}
    ranks = {name: len(chances[name]) for name in sides if even[name]}
    if len(ranks) == 2:
        first, second = chances.values()
        pairs = np.array([np.arange(len(first)) + 1, second.searchsorted(DELTA - first, "right")])
        best = pairs[:, pairs.prod(axis=0).argmax()].tolist()
        gains = math.prod(best) > _LEAST_GAIN * math.prod(even.values())
        ranks = dict(zip(sides, best, strict=True)) if gains else even
    return {name: rank - 1 for name, rank in ranks.items()}


def deltas_of(rule: TriageRule) -> dict[str, float]:
    """Each certified side's share of DELTA: the one at which to bound its calibration counts."""
    sides = {name: (each.units, each.level) for name, each in rule.bounds.items()}
    spent = {
        name: p_value(errors=most, units=sides[name][0], risk=sides[name][1])
        for name, most in allowances(sides).items()
    }
    spare = DELTA - sum(spent.values())
    return {name: chance + spare / len(spent) for name, chance in spent.items()}

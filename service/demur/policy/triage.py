"""Triage: clear, unsure or urgent, by the summed probability of the critical classes.

Each threshold is an order statistic of the calibration scores (Tong, Feng and Li, 2018), so it
needs no tune data.
"""

from typing import NamedTuple

import numpy as np

from demur.policy.binomial import DELTA, max_errors
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Outcomes, is_critical
from demur.schema.answer import Call, Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Policy, TriageRule

SIDE_DELTA = DELTA / 2
"""Each side's share, so that the two hold together."""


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
    rule = TriageRule(
        clear_below=_cut(np.sort(np.where(gated, 1, score)[truly]), asked["triage_misses"]),
        urgent_above=_cut(np.sort(np.where(gated, 0, score)[~truly])[::-1], asked["false_alarms"]),
        confidence_level=1 - DELTA,
        unit=unit,
        bounds={},
        critical_calls={},
        safe_calls={},
    )
    made = calls(score, gated=gated, rule=rule)
    outcomes = Outcomes(labels, labels, np.zeros_like(gated), critical, *made)
    bounds = {}
    for name, level in asked.items():
        among, fails = BOUNDS[name].count(outcomes)
        count = BoundCount(level=level, failures=int(fails[among].sum()), units=int(among.sum()))
        if count.failures <= max_errors(units=count.units, risk=level, delta=SIDE_DELTA):
            bounds[name] = count
    counts = {"critical_calls": made.counts(truly), "safe_calls": made.counts(~truly)}
    return rule.model_copy(update={"bounds": bounds, **counts})


def _cut(worst_first: Floats, risk: float) -> float | None:
    allowed = max_errors(units=len(worst_first), risk=risk, delta=SIDE_DELTA)
    return None if allowed < 0 else float(worst_first[allowed])

"""The rule for triage: clear, unsure or urgent, by the summed probability of the critical classes.

Each cut is an order statistic of the calibration scores (Tong, Feng and Li, 2018), so it needs no
tune data.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.policy.bounds import BOUNDS, levels
from demur.policy.rule import Attempt, Cuts, Rule
from demur.schema.answer import Call
from demur.schema.arrays import Bools

SIDES = {"triage_misses": "clear_below", "false_alarms": "urgent_above"}
_LEAST_GAIN = 1.05


def call(
    worst: float, clearable: bool, clear_below: float = math.nan, urgent_above: float = math.nan
) -> Call:
    """A unit that meets both cuts or neither is unsure. NaN meets no cut, and no cut is met."""
    low, high = worst < clear_below, worst > urgent_above
    return "urgent" if high and not low else "clear" if low and clearable and not high else "unsure"


class Triage(Rule):
    name, tests_in_a_search = "triage", len(SIDES)

    @property
    def strata(self) -> Sequence[str]:
        return self.policy.sites

    def search(self, stratum: str | None, test: BinomialTest) -> Iterator[Attempt]:
        units = self.units.take(self.units.weights > 0).within(stratum)
        asked = levels(self.policy, self.name)
        truly = units.undecided.truly_critical
        # A gated unit stays in the denominator, at the end of the scale where it is never called.
        worst_first = {
            "triage_misses": np.sort(np.where(units.clearable, units.worst, 1)[truly]),
            "false_alarms": np.sort(np.nan_to_num(units.worst)[~truly])[::-1],
        }
        sizes = {name: (len(worst_first[name]), level) for name, level in asked.items()}
        allowed = allowances(sizes, test)
        lacking = [
            f"{BOUNDS[name].too_few(*size, units.unit, test.shared(2))} "
            f"No {units.unit} is {BOUNDS[name].decided}. {BOUNDS[name].remedy}"
            for name, size in sizes.items()
            if name not in allowed
        ]
        cuts = {SIDES[name]: float(worst_first[name][most]) for name, most in allowed.items()}
        yield Attempt(None, cuts, {name: asked[name] for name in allowed}, " ".join(lacking))

    def decide(self, cuts: Cuts, outcomes: Outcomes) -> Outcomes:
        columns = self.units.worst, self.units.clearable, *map(cuts, SIDES.values())
        made = np.array([*map(call, *(each.tolist() for each in columns))], dtype=str)
        return replace(outcomes, cleared=made == "clear", urgent=made == "urgent")

    def describe(self, cuts: Cuts, outcomes: Outcomes, members: Bools) -> dict[str, Any]:
        truly = outcomes.truly_critical
        return {
            "critical_calls": outcomes.calls(members & truly),
            "safe_calls": outcomes.calls(members & ~truly),
        }


def allowances(sides: Mapping[str, tuple[int, float]], test: BinomialTest) -> dict[str, int]:
    """How many failures each side may have, from its units and its level alone.

    A cut that allows k failures breaks its level with a chance of at most their p-value, and the
    two chances must add up to the test's at most. A side with too few units to pass at half of
    that is never called. One more failure is worth most to the scarcer side, so the shares are
    uneven where that raises the product of the cuts' ranks by over 5%.

    >>> allowances({"misses": (300, 0.05), "alarms": (2000, 0.01)}, BinomialTest())
    {'misses': 7, 'alarms': 11}
    >>> allowances({"misses": (130, 0.05), "alarms": (700, 0.05)}, BinomialTest())  # evenly 1, 23
    {'misses': 2, 'alarms': 21}
    """
    chances = {name: test.passing_p_values(*size) for name, size in sides.items()}
    even = {name: int(np.sum(each <= test.delta / 2)) for name, each in chances.items()}
    ranks = {name: len(chances[name]) for name in sides if even[name]}
    if not test.is_read_once:  # The shares must then be the same at every size.
        ranks = {name: even[name] for name in ranks}
    elif len(ranks) == 2:
        first, second = chances.values()
        left = second.searchsorted(test.delta - first, "right")
        pairs = np.array([np.arange(len(first)) + 1, left])
        best = pairs[:, pairs.prod(axis=0).argmax()].tolist()
        gains = math.prod(best) > _LEAST_GAIN * math.prod(even.values())
        ranks = dict(zip(sides, best, strict=True)) if gains else even
    return {name: rank - 1 for name, rank in ranks.items()}

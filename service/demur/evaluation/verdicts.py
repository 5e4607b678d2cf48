"""Judge counts of failures against their limits."""

from collections.abc import Iterable

from demur.claims.binomial import DELTA, p_value
from demur.evaluation.results import Rate, Verdict
from demur.policy.checks import Check


def verdict_on(check: Check, *, flatters: bool) -> Verdict:
    """Images that flatter a model can still disprove its claim, but never support it."""
    low, high = check.interval()
    if low > check.level:
        return "contradicted"
    if flatters:
        return "not_independent"
    return "confirmed" if high <= check.level else "consistent"


def together(verdicts: Iterable[Verdict]) -> Verdict | None:
    """The verdict on claims that must all hold. None if there are none."""
    gravest_first = "contradicted", "not_independent", "consistent", "confirmed"
    return min(verdicts, key=gravest_first.index, default=None)


def chance_of_as_many(found: Rate, limit: float) -> float:
    """The chance of at least this many failures, if their true rate were `limit`."""
    passes = found.unit_total - found.unit_count
    return p_value(errors=passes, units=found.unit_total, risk=1 - limit)


def is_over(rate: Rate, limit: float) -> bool:
    """Beyond chance, or so far over on a few units that nobody should take it for chance."""
    is_double = rate.unit_count >= 3 and rate.unit_count > 2 * limit * rate.unit_total
    return is_double or chance_of_as_many(rate, limit) <= DELTA


def is_under_half(count: int, total: int, expected: float) -> bool:
    """Under half of the share expected, and beyond chance."""
    beyond_chance = p_value(errors=count, units=total, risk=expected) <= DELTA
    return count < total * expected / 2 and beyond_chance

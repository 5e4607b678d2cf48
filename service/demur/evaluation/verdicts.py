"""Judge counts of failures against their limits."""

from bisect import bisect_left
from collections.abc import Iterable

from scipy.special import betainc

from demur.claims.binomial import DELTA, p_value
from demur.evaluation.results import Rate, Verdict, Weight
from demur.policy.checks import Check
from demur.schema.manifest import BoundCount

FAILURES_OF_A_LARGE_SAMPLE = 15
"""With this many expected at the limit, a rate within it rules out about 1.5 times the limit."""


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
    hits = found.group_share * found.trials
    return float(betainc(hits, found.trials - hits + 1, limit)) if hits else 1.0


def weigh(rate: Rate, limit: float, *, among: int) -> Weight | None:
    """How much it matters that one of `among` rates is over a limit that binds only their average.

    Parts of the data always differ a little, and of many rates some are high by chance.
    """
    chance, is_double = among * chance_of_as_many(rate, limit), rate.group_share >= 2 * limit
    if chance <= DELTA:
        return "stop" if is_double else "note"
    is_glaring = rate.count >= 3 and (rate.share or 0) >= 5 * limit
    return "more" if is_glaring or (is_double and chance <= 0.5) else None


def is_plainly_over(rate: Rate, limit: float) -> bool:
    """Taken by itself. It fills a list that `weigh` has begun, lest the rest seem to be within."""
    is_double = rate.count >= 3 and (rate.share or 0) >= 2 * limit
    return is_double or chance_of_as_many(rate, limit) <= DELTA


def more_to_settle(failures: float, units: int, calibrated: BoundCount) -> int:
    """How many more counted units would let a sound rule pass its check. 0 if it passes now.

    It passes if the upper bound is within the limit. A rule is set close to its limit, where that
    could take any number of units, so a large sample passes if its own rate is within the limit.

    >>> calibrated = BoundCount(level=0.01, failures=0, units=500)
    >>> more_to_settle(0, 100, calibrated), more_to_settle(15, 1500, calibrated)
    (199, 0)
    """
    limit, usual = calibrated.level, calibrated.failures / max(calibrated.units, 1)
    if units > 0 and failures <= limit * units:
        usual = (failures + calibrated.failures) / (units + calibrated.units)

    def passes(more: int) -> bool:
        failed, counted = failures + usual * more, units + more
        if limit * counted >= FAILURES_OF_A_LARGE_SAMPLE:
            return failed <= limit * counted
        return failed < counted and betainc(counted - failed, failed + 1, 1 - limit) <= DELTA

    return 0 if passes(0) else bisect_left(range(1 << 30), True, key=passes)


def is_under_half(count: int, total: int, expected: float) -> bool:
    """Under half of the share expected, and beyond chance."""
    beyond_chance = p_value(errors=count, units=total, risk=expected) <= DELTA
    return count < total * expected / 2 and beyond_chance

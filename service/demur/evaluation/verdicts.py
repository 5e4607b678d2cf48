"""Judge counts of failures against their limits."""

from collections.abc import Iterable

from demur.claims.binomial import DELTA, p_value
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Rate, Verdict


def verdict(
    run: ModelRun, claims: Iterable[tuple[Rate, float]], *, delta: float = DELTA
) -> Verdict:
    """Whether the rates alone prove their limits, disprove one, or do neither."""
    claims = list(claims)
    # Images that flatter a model can still disprove its claim, but never support it.
    if any(chance_of_as_many(each, limit) <= delta for each, limit in claims):
        return "contradicted"
    if run.seen or run.calibration_images:
        return "not_independent"
    return "confirmed" if all(each.upper_bound <= limit for each, limit in claims) else "consistent"


def together(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on claims that must all hold."""
    return min(verdicts, key=("contradicted", "not_independent", "consistent", "confirmed").index)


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

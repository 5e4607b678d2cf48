"""Exact binomial and beta-binomial results."""

import numpy as np
from scipy.special import betainc, betaincinv, betaln

from demur.schema.arrays import Floats

DELTA = 0.05
"""Every certificate and bound holds with confidence 1 - DELTA."""


def p_value(*, errors: int, units: int, risk: float) -> float:
    """The chance of at most `errors` in `units` if the true rate were `risk`."""
    return float(betainc(units - errors, errors + 1, 1 - risk)) if errors < units else 1.0


def upper_bound(*, errors: int, units: int, delta: float = DELTA) -> float:
    """The one-sided Clopper-Pearson bound on a rate.

    >>> round(upper_bound(errors=0, units=299), 4)
    0.01
    """
    return float(betaincinv(errors + 1, units - errors, 1 - delta)) if errors < units else 1.0


def lower_bound(*, successes: int, units: int, delta: float = DELTA) -> float:
    """The same from below.

    >>> round(lower_bound(successes=1700, units=2000, delta=0.025), 6)
    0.833589
    """
    return 1 - upper_bound(errors=units - successes, units=units, delta=delta)


def min_units(*, risk: float, errors: int = 0, delta: float = DELTA) -> int:
    """The fewest accepted units that certify `risk` with this many errors among them.

    >>> [min_units(risk=0.01, errors=errors) for errors in range(3)]
    [299, 473, 628]
    """
    low, high = errors, errors + 1
    while p_value(errors=errors, units=high, risk=risk) > delta:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        passes = p_value(errors=errors, units=middle, risk=risk) <= delta
        low, high = (low, middle) if passes else (middle, high)
    return high


def max_errors(*, units: int, risk: float, delta: float = DELTA) -> int:
    """The most errors among `units` that still certify `risk`, or -1 if none would."""
    return len(passing_p_values(units=units, risk=risk, delta=delta)) - 1


def passing_p_values(*, units: int, risk: float, delta: float = DELTA) -> Floats:
    """The p-values of no error, one error and so on, for as long as they certify `risk`."""
    errors = np.arange(min(units, int(units * risk) + 1))
    found: Floats = betainc(units - errors, errors + 1, 1 - risk)
    return found[found <= delta]


def beta_binomial_pmf(*, up_to: int, trials: int, a: float, b: float) -> Floats:
    """The probabilities of 0 to `up_to` successes."""
    k = np.arange(up_to + 1)
    log_choose = -np.log1p(trials) - betaln(trials - k + 1, k + 1)
    pmf: Floats = np.exp(log_choose + betaln(k + a, trials - k + b) - betaln(a, b))
    return pmf

"""Exact binomial and beta-binomial results."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import betainc, betaincinv, betaln

from demur.schema.arrays import Floats, Ints
from demur.schema.certificates import CONFIDENCE

DELTA = round(1 - CONFIDENCE, 9)
"""Every certificate and bound holds with confidence 1 - DELTA."""
_GROWN_SAMPLE = 1000


def p_value(*, errors: int, units: int, risk: float) -> float:
    """The chance of at most `errors` in `units` if the true rate were `risk`."""
    return float(betainc(units - errors, errors + 1, 1 - risk)) if errors < units else 1.0


def upper_bound(*, errors: float, units: int, delta: float = DELTA) -> float:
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


@dataclass(frozen=True)
class BinomialTest:
    """Certifies a rate from a sample whose size was fixed. It errs with chance `delta` at most."""

    delta: float = DELTA
    is_read_once: ClassVar[bool] = True

    def planned(self, units: float) -> float:
        """The size of sample for which a search may make its choices."""
        return units

    def shared(self, ways: int) -> Self:
        """The test for each of several claims that must hold together."""
        return replace(self, delta=self.delta / ways)

    def p_values(self, failures: Ints, units: int, level: float) -> Floats:
        found: Floats = betainc(units - failures, failures + 1, 1 - level)
        return found

    def passes(self, failures: int, units: int, level: float) -> bool:
        return bool(
            failures < units and self.p_values(np.array(failures), units, level) <= self.delta
        )

    def passing_p_values(self, units: int, level: float) -> Floats:
        """The p-values of no failure, one failure and so on, for as long as they pass."""
        found = self.p_values(np.arange(min(units, int(units * level) + 1)), units, level)
        return found[found <= self.delta]

    def most_failures(self, units: int, level: float) -> int:
        """The most failures among `units` that still pass, or -1 if none would."""
        return len(self.passing_p_values(units, level)) - 1

    def least_units(self, level: float, failures: int = 0) -> int:
        """The fewest units that pass with this many failures among them.

        >>> [BinomialTest().least_units(0.01, failures) for failures in range(3)]
        [299, 473, 628]
        """
        sizes = range(1 << 40)
        return bisect_left(sizes, True, key=lambda units: self.passes(failures, units, level))


class AnyTimeTest(BinomialTest):
    """Certifies a rate from a sample that grows, however often it is tried on the way.

    It weighs the level against all lower rates, evenly. By Ville's inequality, that likelihood
    ratio ever reaches 1 / `delta` with chance `delta` at most. Every look must test the same cuts
    in the same order, so no choice may depend on the sample's size.

    >>> AnyTimeTest().least_units(0.01)
    449
    """

    is_read_once = False

    def planned(self, units: float) -> float:
        return _GROWN_SAMPLE

    def p_values(self, failures: Ints, units: int, level: float) -> Floats:
        a, b = failures + 1, units - failures + 1
        at_level = a * np.log(level) + (b - 1) * np.log1p(-level)
        lower = betaln(a, b) + np.log(np.maximum(betainc(a, b, level), 1e-300))
        found: Floats = np.exp(np.minimum(at_level - lower, 0))
        return np.where(failures < units * level, found, 1)


ONE_SAMPLE = BinomialTest()


def beta_binomial_pmf(*, up_to: int, trials: int, a: float, b: float) -> Floats:
    """The probabilities of 0 to `up_to` successes."""
    k = np.arange(up_to + 1)
    log_choose = -np.log1p(trials) - betaln(trials - k + 1, k + 1)
    pmf: Floats = np.exp(log_choose + betaln(k + a, trials - k + b) - betaln(a, b))
    return pmf

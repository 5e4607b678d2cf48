"""Sets claims against a table of outcomes, for `evaluate`, `audit` and the live monitor alike."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from demur.claims.binomial import DELTA, lower_bound, upper_bound
from demur.claims.outcomes import Marks, Outcomes
from demur.policy.bounds import BOUNDS
from demur.schema.manifest import Certified

Limits: TypeAlias = Mapping[str | None, Mapping[str, float]]
"""Each bound's level: under None for all the units, and under its name for a stratum."""


class Check(NamedTuple):
    stratum: str | None
    bound: str
    level: float
    delta: float
    """Tested one by one at DELTA, some of many sound strata would be refuted by chance."""
    marks: Marks

    def interval(self, *, missing: int = 0) -> tuple[float, float]:
        """One-sided bounds on the rate, from a sample of fixed size that has lost `missing` units.

        People skip hard images, so a unit that is lost or has no label helps neither bound.
        """
        best, errors = np.sum(self.marks.at_best, axis=1).tolist()
        worst, may_fail = np.sum(self.marks.at_worst, axis=1).tolist()
        low = lower_bound(successes=errors, units=best + missing, delta=self.delta)
        return low, upper_bound(errors=may_fail + missing, units=worst + missing)


def limits_of(claims: Certified) -> Limits:
    return {name: {b: c.level for b, c in each.bounds.items()} for name, each in claims.items()}


def checks(limits: Limits, outcomes: Outcomes) -> Iterator[Check]:
    names = {name for each in limits.values() for name in each}
    marks = {name: outcomes.marks(BOUNDS[name].count) for name in names}
    for stratum, levels in limits.items():
        members = outcomes.within(stratum)
        delta = DELTA if stratum is None else DELTA / len(limits.keys() - {None})
        for name, level in levels.items():
            yield Check(stratum, name, level, delta, Marks(*(m[members] for m in marks[name])))

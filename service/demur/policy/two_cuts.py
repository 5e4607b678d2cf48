"""Labels with a cut for each bound, so that critical misses hold back only the safe labels.

First the critical gate is loosened while the misses pass at half of the chance of error. A
threshold can only remove misses, so it is then searched for the errors alone. That search gets
the other half, divided among all the cuts that the first step might have chosen.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from demur.claims.binomial import BinomialTest
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.critical_misses import CriticalMisses
from demur.policy.labels import Labels, risks_to_certify, tallies
from demur.policy.rule import Attempt
from demur.policy.search import FixedSequence, Tally, pass_chances
from demur.policy.units import Units
from demur.schema.arrays import Floats
from demur.schema.manifest import Policy

CUTS = 24
"""Fewer would stop well short of the allowed misses. More would leave each search too little."""
_LEAST_KEPT = 0.85  # A critical gate that calibration places gains about the rest.
_MISSES = CriticalMisses.name
_STRICTER = (
    "This test is stricter than the best case of --dry-run, since the critical gate was chosen on "
    "the same sample."
)
UnderGate: TypeAlias = Callable[[float | None], Units]
"""Gives a split's units under a critical gate."""


def candidate_cuts(scores: Floats) -> list[float | None]:
    """From the critical gate's scores of tune's safe guesses, strictest first. The last is open."""
    shares = np.arange(1, CUTS) / CUTS
    return [*np.quantile(scores, shares, method="lower").tolist(), None]


@dataclass
class TwoCuts(Labels):
    gate: float | None = None
    failure: str = ""
    """Why even the strictest gate fails."""

    @classmethod
    def searched(
        cls,
        policy: Policy,
        units: UnderGate,
        tune: UnderGate,
        cuts: Sequence[float | None],
        test: BinomialTest,
    ) -> Self:
        """Take the first step."""
        found = {_MISSES: _misses(map(units, cuts))}
        sequence = FixedSequence(found, {_MISSES: levels(policy)[_MISSES]}, 0, test.shared(2))
        kept = units(gate := cuts[sequence.last_pass() or 0])
        return cls(policy, kept, tune(gate), gate=gate, failure=sequence.shortfall(kept.unit))

    @property
    def searched_bounds(self) -> Sequence[str]:
        return [name for name in levels(self.policy) if name != _MISSES]

    def share_of_each(self, test: BinomialTest) -> BinomialTest:
        ways = len(self.strata) + len(self.pooled_bounds) - 1 if self.strata else 1
        return test.shared(2 * CUTS * ways)

    def search(self, stratum: str | None, test: BinomialTest) -> Iterator[Attempt]:
        failed = (Attempt(risk, None, {}, self.failure) for risk in risks_to_certify(self.policy))
        for each in failed if self.failure else super().search(stratum, test):
            yield each._replace(shortfall=each.shortfall and f"{each.shortfall} {_STRICTER}")


def pays(one_cut: Labels, test: BinomialTest) -> bool:
    """Whether the errors can bear their smaller share. Of calibration, this reads only its size."""
    policy, units, tune = one_cut.policy, one_cut.units, one_cut.tune
    assert tune
    critical = test.planned(BOUNDS[_MISSES].most_units(units.undecided, units.weights))
    if critical < test.shared(2).least_units(levels(policy)[_MISSES]):
        return False
    expected = tallies(tune, ["errors"])
    size = {"errors": expected["errors"]._replace(units=units.weights.sum())}

    def answered(rule: Labels) -> float:
        chances = pass_chances(expected, size, {"errors": policy.risk}, rule.share_of_each(test))
        # A search goes on to a candidate about as often as a looser one would pass.
        reached = np.maximum.accumulate(chances[::-1])[::-1]
        return float(reached @ np.diff(expected["errors"].among, prepend=0))

    return answered(TwoCuts(policy, units)) > _LEAST_KEPT * answered(one_cut)


def _misses(under_each_cut: Iterable[Units]) -> Tally:
    """The counts at each cut, under the loosest threshold."""
    loosest = (replace(each, candidates=each.candidates[-1:]) for each in under_each_cut)
    found = [tallies(each, [_MISSES])[_MISSES] for each in loosest]
    among, failures = np.hstack([(each.among, each.failures) for each in found])
    return found[0]._replace(among=among, failures=failures)

"""Learn-then-Test with a fixed sequence (Angelopoulos, Bates, Candes, Jordan and Lei, 2021).

The thresholds and the place to start come from the tune split alone. The calibration units are
then tested in one order, so no correction for multiple tests is needed. Nor is one needed for
several bounds, because a threshold passes only if all of them do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from demur.claims.binomial import BinomialTest, beta_binomial_pmf
from demur.claims.outcomes import Outcomes
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Bound
from demur.schema.answer import Unit
from demur.schema.arrays import Floats
from demur.schema.manifest import BoundCount

SLACK = 0.7
"""A few tune units often show no error at a threshold that then fails, so a search starts early.

A stricter start costs little, because the test goes on from it. A looser one can lose everything.
"""
_SMOOTHING_STEPS = 5


class Tally(NamedTuple):
    """One bound's counts at each candidate, on `units` units."""

    among: Floats
    failures: Floats
    units: float
    most_units: int
    """How many it could count at best."""

    @classmethod
    def of(cls, bound: Bound, steps: Sequence[Outcomes], weights: Floats) -> Self:
        sums = [
            (weights @ among, weights @ (among & bad)) for among, bad in map(bound.count, steps)
        ]
        among, failures = np.transpose(sums)
        return cls(among, failures, weights.sum(), bound.most_units(steps[0], weights))

    def at(self, step: int) -> tuple[int, int]:
        return round(self.failures[step]), round(self.among[step])


Tallies: TypeAlias = dict[str, Tally]


@dataclass(frozen=True)
class FixedSequence:
    """One search: candidates from `start` on, until the first at which a bound fails `test`."""

    tallies: Tallies
    levels: Mapping[str, float]
    start: int
    """Chosen without the calibration labels."""
    test: BinomialTest

    def last_pass(self) -> int | None:
        steps = range(self.start, len(self.tallies[next(iter(self.levels))].among))
        return max(takewhile(lambda step: not self._failed(step), steps), default=None)

    def shortfall(self, unit: Unit) -> str:
        """Say why nothing passed, and what would. Empty if something did."""
        too_few = [
            BOUNDS[name].too_few(units, level, unit, self.test)
            for name, level in self.levels.items()
            if (units := self.tallies[name].most_units) < self.test.least_units(level)
        ]
        # With too few, what happened at one threshold would only mislead.
        return " ".join(too_few or [self._why(name, unit) for name in self._failed(self.start)])

    def _why(self, name: str, unit: Unit) -> str:
        tally, level = self.tallies[name], self.levels[name]
        steps = map(tally.at, range(self.start + 1))
        counts = [BoundCount(level=level, failures=bad, units=units) for bad, units in steps]
        return BOUNDS[name].why_failed(counts, round(tally.units), unit, self.test)

    def _failed(self, step: int) -> list[str]:
        return [
            name
            for name, level in self.levels.items()
            if not self.test.passes(*self.tallies[name].at(step), level)
        ]


def likeliest_pass(*chances: Floats) -> int:
    """Where to start, from each risk's chance of a pass at each candidate.

    It is the strictest place at which nearly the most risks should pass; the surer they are, the
    nearer. All start there, whichever was asked for, so a looser one passes if a stricter one does.
    """
    if not np.any(chances):  # tune expects too few units everywhere; the loosest has the most
        return len(chances[0]) - 1
    padded = np.pad(chances, [(0, 0), [_SMOOTHING_STEPS // 2] * 2], mode="edge")
    smooth = sliding_window_view(padded, _SMOOTHING_STEPS, axis=1).mean(axis=2).clip(0, 1)
    passes = smooth.sum(axis=0)
    best = smooth[:, passes.argmax()]
    return int(np.argmax(passes >= passes.max() - SLACK * best @ (1 - best)))


def pass_chances(
    tune: Tallies, calibration: Tallies, levels: Mapping[str, float], test: BinomialTest
) -> Floats:
    """How likely tune's failures make a pass at each candidate, on calibration's units."""
    chances, *others = (
        _pass_chances(tune[name], test.planned(calibration[name].units), level, test)
        for name, level in levels.items()
    )
    for each in filter(np.any, others):  # A bound with too few tune units to say is left out.
        chances = chances * each
    return chances


def _pass_chances(tune: Tally, units: float, level: float, test: BinomialTest) -> Floats:
    """The chance that one bound passes at each candidate, on `units` new units."""

    def chance(errors: float, seen: float) -> float:
        trials = round(seen * units / tune.units)
        allowed = test.most_failures(trials, level)
        jeffreys = {"a": errors + 0.5, "b": seen - errors + 0.5}
        return float(beta_binomial_pmf(up_to=allowed, trials=trials, **jeffreys).sum())

    return np.array([*map(chance, tune.failures, tune.among)])

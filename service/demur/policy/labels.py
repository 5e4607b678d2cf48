"""The rule for labels: accept a unit's best guess once it is sure enough."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.policy.bounds import BOUNDS, levels
from demur.policy.rule import Attempt, Cuts, Rule
from demur.policy.search import (
    FixedSequence,
    Tallies,
    Tally,
    likeliest_pass,
    pass_chances,
)
from demur.policy.units import Units
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Policy

STANDARD_RISKS = (0.005, 0.01, 0.02, 0.05, 0.1)
_LABELS_DIFFER = "Some groups hold images of several classes, so only their triage is certified."
_HIGHEST_FIXED_MARGIN = 6.0


def risks_to_certify(policy: Policy) -> list[float]:
    return sorted({*STANDARD_RISKS, policy.risk})


def candidate_thresholds(selection: Floats) -> tuple[float, ...]:
    """Quantiles of tune's selection score, one point of coverage apart, strictest first."""
    quantiles = np.quantile(selection, np.arange(100) / 100, method="lower")
    return tuple(np.unique(quantiles)[::-1].tolist())


def first_sure(units: Units, cut: float | Floats) -> tuple[Ints, Bools]:
    """The moment at which each unit is decided, and whether it is accepted then."""
    sure = units.sureness >= np.reshape(cut, (-1, 1))
    accepted = np.asarray(sure.any(axis=1))
    return np.where(accepted, sure.argmax(axis=1), sure.shape[1] - 1), accepted


def frames_read(units: Units, cut: float | Floats) -> Ints:
    """How many frames each series needs for its label."""
    assert units.frames is not None
    moment, accepted = first_sure(units, cut)
    return np.where(accepted & (units.sureness.shape[1] > 1), moment + 1, units.frames)


def tallies(units: Units, names: Sequence[str]) -> Tallies:
    """Count these bounds at each candidate."""
    steps = [_labelled(units, cut, units.undecided) for cut in units.candidates]
    return {name: Tally.of(BOUNDS[name], steps, units.weights) for name in names}


class Labels(Rule):
    name = "label"

    @property
    def strata(self) -> Sequence[str]:
        return self.policy.stratum_names

    @property
    def pooled_bounds(self) -> Sequence[str]:
        """Each is tested on all the units at a common cut, which no stratum may then go below.

        That suffices where a stricter cut can only remove failures. A series that waits longer can
        change its guess, so there each stratum tests every bound itself.
        """
        can_wait = self.units.sureness.shape[1] > 1
        return [name for name in levels(self.policy) if BOUNDS[name].counts_all and not can_wait]

    @property
    def searched_bounds(self) -> Sequence[str]:
        """Those that each threshold must pass."""
        return [*levels(self.policy)]

    def search(self, stratum: str | None, test: BinomialTest) -> Iterator[Attempt]:
        units, tune = self.units, self.tune
        if units.labels_differ:
            yield Attempt(self.policy.risk, None, {}, _LABELS_DIFFER)
            return
        asked = levels(self.policy)
        own = [name for name in asked if name not in self.pooled_bounds]
        found = tallies(units.within(stratum), own) | self._pooled[0]
        tested = {
            risk: {name: asked[name] for name in self.searched_bounds} | {"errors": risk}
            for risk in risks_to_certify(self.policy)
        }
        start = self._fixed_start()
        if tune:
            # A stratum that the tune split lacks starts where all of that split says.
            has_own = tune.undecided.within(stratum).any()
            expected = tallies(tune.within(stratum) if has_own else tune, own) | self._pooled[1]
            chances = (pass_chances(expected, found, each, test) for each in tested.values())
            start = likeliest_pass(*chances)
        for risk, each in tested.items():
            sequence = FixedSequence(found, each, start, test)
            step = sequence.last_pass()
            cuts = None if step is None else {"accept_from": units.candidates[step]}
            yield Attempt(risk, cuts, asked | each, sequence.shortfall(units.unit))

    def decide(self, cuts: Cuts, outcomes: Outcomes) -> Outcomes:
        return _labelled(self.units, cuts("accept_from"), outcomes)

    def describe(self, cuts: Cuts, outcomes: Outcomes, members: Bools) -> dict[str, Any]:
        fields = {"within": self.policy.within}
        if self.units.frames is None:
            return fields
        frames = frames_read(self.units, cuts("accept_from"))
        return fields | {"mean_frames": frames[members].mean()}

    @cached_property
    def _pooled(self) -> list[Tallies]:
        return [tallies(each, self.pooled_bounds) for each in (self.units, self.tune) if each]

    def _fixed_start(self) -> int:
        """For series with none to tune on: as if every frame gave odds of ten to one."""
        candidates = self.units.candidates
        fixed = min(candidates[0] / 2, _HIGHEST_FIXED_MARGIN)
        return sum(margin > fixed for margin in candidates)


def _labelled(units: Units, cut: float | Floats, outcomes: Outcomes) -> Outcomes:
    moment, accepted = first_sure(units, cut)
    return replace(
        outcomes, guesses=units.guesses[np.arange(len(moment)), moment], accepted=accepted
    )

"""Decided cases, which are single images or whole series, and their failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from demur.claims.binomial import upper_bound
from demur.evaluation.metrics import share
from demur.evaluation.results import Rate
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Outcomes
from demur.policy.triage import Calls
from demur.schema.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Cases:
    labels: Ints
    guesses: Ints
    accepted: Bools
    calls: Calls | None
    rows: Ints
    """Each case's first image in the data."""
    independent: Bools
    """Marks the cases that count towards an upper bound or a test."""
    critical: Bools
    """Marks the model's critical classes."""
    bounds: Sequence[str]
    """The names of the bounds to count."""

    @cached_property
    def wrong(self) -> Bools:
        wrong: Bools = self.guesses != self.labels
        return wrong

    def rate(self, events: Bools, *, among: Bools) -> Rate:
        hits = events & among
        errors, units = int(hits[self.independent].sum()), int(among[self.independent].sum())
        return Rate(
            count=int(hits.sum()),
            total=int(among.sum()),
            share=share(events, among=among),
            unit_count=errors,
            unit_total=units,
            upper_bound=upper_bound(errors=errors, units=units),
        )

    def rates(self, within: Bools | bool = True) -> dict[str, Rate]:
        """Each bound's failures, over the cases `within`."""
        marked = self._marked.items()
        return {name: self.rate(fails, among=among & within) for name, (among, fails) in marked}

    def shares(self, weights: Floats) -> dict[str, float | None]:
        """Each bound's share of failures, if each case counted as much as its weight."""
        marked = self._marked.items()
        return {name: share(fails, among=among, weights=weights) for name, (among, fails) in marked}

    @cached_property
    def _marked(self) -> dict[str, tuple[Bools, Bools]]:
        calls = self.calls or ()
        outcomes = Outcomes(self.labels, self.guesses, self.accepted, self.critical, *calls)
        return {name: BOUNDS[name].count(outcomes) for name in self.bounds}

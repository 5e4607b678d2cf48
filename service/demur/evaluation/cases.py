"""A table of outcomes for labelled data, with the rates and verdicts that it supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from demur.claims.binomial import upper_bound
from demur.claims.outcomes import Outcomes
from demur.evaluation.metrics import share
from demur.evaluation.results import Rate, StratumResult, Verdict, by_bound
from demur.evaluation.verdicts import together
from demur.policy.bounds import BOUNDS
from demur.policy.checks import Check, checks, limits_of
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Certified


@dataclass(frozen=True)
class Cases:
    """Single images, or whole series."""

    outcomes: Outcomes
    rows: Ints
    """Each case's first image in the data."""
    independent: Bools
    """Marks the cases that count towards an upper bound or a test."""
    bounds: Sequence[str]
    """The names of the bounds to count."""
    flatters: bool
    """The model was fitted, tuned or certified on some of them."""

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

    def judge(self, claims: Certified, strata: Sequence[str]) -> dict[str, object]:
        """The fields of a result that say whether these cases prove or disprove `claims`."""
        outcomes, found = self.outcomes, dict[str | None, list[Verdict]]()
        for each in checks(limits_of(claims), outcomes.take(self.independent)):
            found.setdefault(each.stratum, []).append(self._verdict(each))
        results = {}
        for name in dict.fromkeys([*strata, *outcomes.strata]) if len(claims) > 1 else ():
            members = outcomes.within(name)
            decided = outcomes.accepted | outcomes.cleared | outcomes.urgent
            own = claims[name].bounds if name in claims else {"errors"}
            results[name] = StratumResult(
                images=int(members.sum()),
                answered=share(decided, among=members),
                verdict=together(found.get(name, ())),
                **by_bound({n: rate for n, rate in self.rates(members).items() if n in own}),
            )
        verdict = together(each for verdicts in found.values() for each in verdicts)
        return {"verdict": verdict, "strata": results}

    def _verdict(self, check: Check) -> Verdict:
        low, high = check.interval()
        # Images that flatter a model can still disprove its claim, but never support it.
        if low > check.level:
            return "contradicted"
        return (
            "not_independent"
            if self.flatters
            else "confirmed"
            if high <= check.level
            else "consistent"
        )

    @cached_property
    def _marked(self) -> dict[str, tuple[Bools, Bools]]:
        return {name: BOUNDS[name].count(self.outcomes) for name in self.bounds}

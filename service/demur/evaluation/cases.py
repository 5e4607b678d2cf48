"""Labelled images or series under a model's claims, and the figures of any part of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.claims.binomial import upper_bound
from demur.claims.outcomes import Outcomes
from demur.evaluation.class_mix import per_case, weighted_upper_bound
from demur.evaluation.intervals import share_and_trials
from demur.evaluation.results import Figures, Kind, Rate, Verdict
from demur.evaluation.verdicts import together, verdict_on
from demur.policy.bounds import BOUNDS
from demur.policy.checks import checks, limits_of
from demur.policy.rules import outcomes_under
from demur.policy.units import Units
from demur.schema.answer import Call
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Certified, Policy


@dataclass(frozen=True)
class Cases:
    kind: Kind
    policy: Policy
    units: Units
    rows: Ints
    """Each case's first image in the data."""
    groups: Ints
    independent: Bools
    """Marks one random case of each group. Only these count towards a bound or a verdict."""
    critical_scores: Floats
    flatters: bool
    """The model was fitted, tuned or certified on some of them."""
    labels: Certified
    triage: Certified
    mix: Floats | None = None
    """Each class's share, where the figures are estimates for another mix than the data's."""

    @cached_property
    def outcomes(self) -> Outcomes:
        return outcomes_under(self.policy, self.units, self.labels, self.triage)

    @cached_property
    def claimed(self) -> dict[str, BoundCount]:
        """Every bound in force, with its level and what calibration counted."""
        rules = filter(None, (self.labels, self.triage))
        return {name: each for claims in rules for name, each in claims[None].bounds.items()}

    @cached_property
    def weights(self) -> Floats:
        labels = self.outcomes.labels
        return np.ones(len(labels)) if self.mix is None else per_case(self.mix, labels)[labels]

    def share(self, events: Bools, among: Bools | bool = True) -> float | None:
        total = np.sum(self.weights * among)
        return float(self.weights @ (events & among) / total) if total else None

    def rate(self, events: Bools, among: Bools) -> Rate:
        hits, drawn = events & among, self.independent
        errors, units = int(hits[drawn].sum()), int(among[drawn].sum())
        bound = upper_bound(errors=errors, units=units)
        if self.mix is not None:
            labels = self.outcomes.labels
            bound = weighted_upper_bound(self.mix, labels, events, among=among, groups=self.groups)
        group_share, trials = share_and_trials(events, self._once_a_group * among, self.groups)
        return Rate(
            count=int(hits.sum()),
            total=int(among.sum()),
            share=self.share(events, among),
            unit_count=errors,
            unit_total=units,
            upper_bound=bound,
            group_share=group_share,
            trials=trials,
            estimated=self.mix is not None,
        )

    def figures(self, members: Bools | None = None, verdict: Verdict | None = None) -> Figures:
        made = self.outcomes
        members = made.within(None) if members is None else members
        right = made.guesses == made.labels
        in_a_class = members & (made.labels < len(made.critical))
        return Figures(
            images=int(members.sum()),
            units=len(np.unique(self.groups[members])),
            accuracy=None if self.units.labels_differ else self.share(right, in_a_class),
            answered=self.share(made.accepted, members),
            calls={call: self.share(at, members) for call, at in self._calls.items()},
            bounds={n: self.rate(fails, of & members) for n, (of, fails) in self.marked.items()},
            verdict=verdict,
        )

    def verdict(self, stratum: str | None = None) -> Verdict | None:
        """On the claims of one stratum or of all."""
        return together(each for (own, _), each in self._verdicts.items() if stratum in (None, own))

    def contradicts(self, stratum: str | None, bound: str) -> bool:
        return self._verdicts.get((stratum, bound)) == "contradicted"

    @cached_property
    def _verdicts(self) -> dict[tuple[str | None, str], Verdict]:
        return {
            (each.stratum, each.bound): verdict_on(each, flatters=self.flatters)
            for claims in (self.labels, self.triage)
            for each in checks(limits_of(claims), self.outcomes.take(self.independent))
            if self.mix is None
        }

    @cached_property
    def marked(self) -> dict[str, tuple[Bools, Bools]]:
        """For each bound, the cases that it counts among, and those that fail if counted."""
        return {name: BOUNDS[name].count(self.outcomes) for name in self.claimed}

    @cached_property
    def _once_a_group(self) -> Floats:
        """A class mix is one of images, so there each image keeps its weight."""
        return 1 / np.bincount(self.groups)[self.groups] if self.mix is None else self.weights

    @cached_property
    def _calls(self) -> dict[Call, Bools]:
        clear, urgent = self.outcomes.cleared, self.outcomes.urgent
        if not self.triage:
            return {}
        return {"clear": clear, "unsure": ~clear & ~urgent, "urgent": urgent}

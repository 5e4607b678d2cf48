"""Strata: a rule gets cuts of its own for each predicted class or each site.

The strata share the chance of error evenly, so all their claims hold together. A rule without
strata has one stratum, which is all the units.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from demur.claims.binomial import BinomialTest
from demur.policy.bounds import BOUNDS
from demur.policy.rule import Attempt, Cuts, Rule
from demur.schema.arrays import Floats, Names
from demur.schema.manifest import Certified, Claim, Shortfall


def cuts_under(claims: Certified, strata: Names) -> Cuts:
    return _cuts({name: each.cuts for name, each in claims.items()}, strata)


def _cuts(cuts: Mapping[str | None, Mapping[str, float]], strata: Names) -> Cuts:
    def cut(name: str) -> Floats:
        found = {stratum: each.get(name, np.nan) for stratum, each in cuts.items()}
        elsewhere = found.get(None, np.nan)
        return np.array([found.get(each, elsewhere) for each in strata], dtype=float)

    return cut


def certify(rule: Rule, test: BinomialTest) -> Iterator[Claim | Shortfall]:
    """Search each stratum, and count what the cuts that were found do to the units."""
    names: list[str | None] = [*rule.strata] or [None]
    searches = [rule.search(name, rule.share_of_each(test)) for name in names]
    for attempts in zip(*searches, strict=True):
        by_stratum = dict(zip(names, attempts, strict=True))
        scope = {
            "rule": rule.name,
            "series": rule.units.frames is not None,
            "risk": attempts[0].risk,
        }
        for name, each in by_stratum.items():
            if each.shortfall:
                yield Shortfall.model_validate(scope | {"stratum": name, "reason": each.shortfall})
        if passed := {name: each for name, each in by_stratum.items() if each.cuts is not None}:
            yield from (Claim.model_validate(scope | each) for each in _claims(rule, passed))


def _claims(rule: Rule, passed: Mapping[str | None, Attempt]) -> Iterator[dict[str, object]]:
    found = {name: each.cuts or {} for name, each in passed.items()}
    cuts = _cuts(found, rule.units.undecided.strata)
    outcomes = rule.decide(cuts, rule.units.undecided)
    # A bound that holds wherever a decision is made also holds for all the units together.
    overall = {name: level for each in passed.values() for name, level in each.levels.items()}
    counted = {name: BOUNDS[name].count(outcomes) for name in BOUNDS if name in overall}
    for stratum in dict.fromkeys([None, *passed]):
        members, own = outcomes.within(stratum), {*overall}
        tested = members & (rule.units.weights > 0)
        if stratum is not None:
            own = passed[stratum].levels.keys() - rule.pooled_bounds
        bounds = {
            name: {
                "level": overall[name],
                "failures": int(np.sum(among & fails & tested)),
                "units": int(np.sum(among & tested)),
            }
            for name, (among, fails) in counted.items()
            if name in own
        }
        fields = {"stratum": stratum, "cuts": found.get(stratum, {}), "bounds": bounds}
        size = {"unit": rule.units.unit, "units": int(members.sum())}
        yield fields | size | rule.describe(cuts, outcomes, members)

"""The rules that a model can have, and a table of what they decide under their claims."""

from collections.abc import Iterator
from dataclasses import replace

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.policy import strata
from demur.policy.bounds import levels
from demur.policy.labels import LABELS_DIFFER, Labels
from demur.policy.rule import Rule
from demur.policy.triage import Triage
from demur.policy.units import Units
from demur.schema.manifest import Calibration, Certified, Claim, Policy, RuleName, Shortfall

RULES: dict[RuleName, type[Rule]] = {each.name: each for each in (Labels, Triage)}


def rules_asked(policy: Policy, units: Units, tune: Units | None = None) -> list[Rule]:
    return [kind(policy, units, tune) for name, kind in RULES.items() if levels(policy, name)]


def certify(
    policy: Policy, units: Units, tune: Units | None, test: BinomialTest
) -> Iterator[Claim | Shortfall]:
    """Each rule is certified apart from the others."""
    for rule in rules_asked(policy, units, tune):
        yield from strata.certify(rule, test)


def outcomes_under(policy: Policy, units: Units, *certified: Certified) -> Outcomes:
    """A rule with no claim among `certified` decides nothing."""
    outcomes = replace(units.undecided, guesses=units.guesses[:, -1])
    for claims in filter(None, certified):
        rule = RULES[claims[None].rule](policy, units)
        outcomes = rule.decide(strata.cuts_under(claims, outcomes.strata), outcomes)
    return outcomes


def is_certified(policy: Policy, calibration: Calibration) -> bool:
    """Whether labels are, at the risk asked for; or triage, for groups that have no one label."""
    if any(each.reason == LABELS_DIFFER for each in calibration.shortfalls):
        return bool(calibration.in_force("triage", series=True)[None].bounds)
    return bool(calibration.in_force("label", policy.risk, series=bool(policy.series)))

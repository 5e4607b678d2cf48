"""The bounds that a certificate can hold. To add one, write its module and list it here."""

from demur.policy.bounds.critical_misses import CriticalMisses
from demur.policy.bounds.errors import Errors
from demur.policy.bounds.false_alarms import FalseAlarms
from demur.policy.bounds.triage_misses import TriageMisses
from demur.schema.manifest import Policy, RuleName

BOUNDS = {each.name: each for each in (Errors(), CriticalMisses(), TriageMisses(), FalseAlarms())}


def levels(policy: Policy, rule: RuleName = "label") -> dict[str, float]:
    """The level of each bound that `policy` asks for on one rule. Errors come first."""
    return {
        name: level
        for name, bound in BOUNDS.items()
        if bound.rule == rule and (level := bound.level(policy))
    }

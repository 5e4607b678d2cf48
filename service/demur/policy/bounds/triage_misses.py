"""The bound on truly critical images that triage calls clear: one minus its sensitivity."""

from demur.claims.outcomes import Outcomes
from demur.policy.bounds.base import Bound
from demur.schema.arrays import Bools
from demur.schema.manifest import Policy
from demur.text import percent


class TriageMisses(Bound):
    name, title, level_name = "triage_misses", "Critical called clear", "triage miss risk"
    population, failure, failed = "critical", "miss", "called clear"
    decided = failed
    remedy = "Add critical images, or raise --critical-risk."
    rule = "triage"

    def level(self, policy: Policy) -> float | None:
        return policy.critical_risk if policy.false_alarm_risk else None

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        return outcomes.truly_critical, outcomes.cleared

    def claim(self, level: float, policy: Policy, units: str) -> str:
        return (
            f"of truly critical {units} ({', '.join(policy.critical)}), at most {percent(level)} "
            "are called clear"
        )

"""The bound on truly critical images that are accepted under a safe label."""

from demur.claims.outcomes import Outcomes, is_critical
from demur.policy.bounds.base import Bound
from demur.schema.arrays import Bools
from demur.schema.manifest import Policy
from demur.text import percent


class CriticalMisses(Bound):
    name, title, level_name = "critical_misses", "Critical misses", "critical risk"
    population, failure, failed = "critical", "miss", "accepted under a safe label"
    remedy = "Add critical images, or raise --critical-risk."

    def level(self, policy: Policy) -> float | None:
        return policy.critical_risk

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        called_critical = is_critical(outcomes.guesses, outcomes.critical)
        return outcomes.truly_critical, outcomes.accepted & ~called_critical

    def claim(self, level: float, policy: Policy, units: str) -> str:
        return (
            f"of truly critical {units} ({', '.join(policy.critical)}), at most {percent(level)} "
            "are accepted under a label that is not critical"
        )

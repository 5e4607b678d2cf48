"""The bound on images that are not critical, and that triage calls urgent."""

from demur.claims.outcomes import Outcomes
from demur.policy.bounds.base import Bound
from demur.schema.arrays import Bools
from demur.schema.manifest import Policy
from demur.text import percent


class FalseAlarms(Bound):
    name, title, level_name = "false_alarms", "False alarms", "false-alarm risk"
    population, failure, failed = "non-critical", "false alarm", "called urgent"
    decided = failed
    remedy = "Add non-critical images, or raise --false-alarm-risk."
    rule = "triage"

    def level(self, policy: Policy) -> float | None:
        return policy.false_alarm_risk

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        return ~outcomes.truly_critical, outcomes.urgent

    def claim(self, level: float, policy: Policy, units: str) -> str:
        return f"of {units} that are not critical, at most {percent(level)} are called urgent"

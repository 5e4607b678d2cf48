"""The bound on images that are not critical, and that triage calls urgent."""

import numpy as np

from demur.policy.bounds.base import Bound, Outcomes, is_critical
from demur.schema.arrays import Bools
from demur.schema.manifest import Policy
from demur.text import percent


class FalseAlarms(Bound):
    name, title, level_name = "false_alarms", "False alarms", "false-alarm risk"
    population, failure, failed = "non-critical", "false alarm", "called urgent"
    remedy = "No image is called urgent. Add non-critical images, or raise --false-alarm-risk."
    decision = "triage"

    def level(self, policy: Policy) -> float | None:
        return policy.false_alarm_risk

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        among = ~is_critical(outcomes.labels, outcomes.critical)
        return among, np.zeros_like(among) if outcomes.urgent is None else outcomes.urgent

    def claim(self, level: float, policy: Policy) -> str:
        return f"of images that are not critical, at most {percent(level)} are called urgent"

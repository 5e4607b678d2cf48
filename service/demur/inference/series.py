"""The state of one series: its frames' Answers in, a verdict after each out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from demur.inference.task import AnswerDict
from demur.policy.series import running_margins
from demur.schema.answer import SeriesAction
from demur.schema.manifest import Certificate

_GATES = ("poor_quality", "out_of_distribution")


@dataclass
class SeriesState:
    classes: Sequence[str]
    cap: int
    certificate: Certificate | None
    frame_certificate: Certificate | None
    """What each frame's own Answer is given under. The verdict does not depend on it."""
    answers: list[AnswerDict] = field(default_factory=list)
    verdict: dict[str, Any] = field(default_factory=dict)
    """The fields of a SeriesVerdict, after the latest frame."""

    @property
    def is_final(self) -> bool:
        return bool(self.verdict) and self.verdict["decision"]["action"] != "more"

    def add(self, answer: AnswerDict) -> dict[str, Any]:
        self.answers.append(answer)
        gates = [[r for r in a["decision"]["reasons"] if r in _GATES] for a in self.answers]
        guesses, margins = running_margins(
            np.array([[*each["probabilities"].values()] for each in self.answers]),
            np.array([*map(bool, gates)]),
        )
        margin = float(margins[-1])
        action, reasons = self._decide(margin, gates[-1])
        self.verdict = {
            "label": self.classes[guesses[-1]] if action == "accept" else None,
            "decision": {"action": action, "abstain": action != "accept", "reasons": reasons},
            "frames": len(self.answers),
            "margin": None if all(gates) else margin,
            "guarantee": self.certificate and self.certificate.guarantee().model_dump(),
        }
        return self.verdict

    def _decide(self, margin: float, gates: list[str]) -> tuple[SeriesAction, list[str]]:
        if self.certificate is None:
            return "refer", [*gates, "uncertified"]
        if margin >= self.certificate.threshold:
            return "accept", []
        return "more" if len(self.answers) < self.cap else "refer", [*gates, "low_confidence"]

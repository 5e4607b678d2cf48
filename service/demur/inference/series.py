"""The state of one series: its frames' Answers in, a verdict after each out."""

from typing import Any

import numpy as np

from demur.inference.task import AnswerDict
from demur.policy.series import frame_scores, leads
from demur.schema.answer import SeriesAction
from demur.schema.manifest import Certificate

_GATES = ("poor_quality", "out_of_distribution")


class SeriesState:
    def __init__(
        self,
        *,
        classes: list[str],
        cap: int,
        certificate: Certificate | None,
        frame_certificate: Certificate | None,
    ) -> None:
        self.cap, self.certificate = cap, certificate
        self.frame_certificate = frame_certificate
        """What each frame's own Answer is given under. The verdict does not depend on it."""
        self.verdict: dict[str, Any] = {}
        """The fields of a SeriesVerdict, after the latest frame."""
        self._classes, self._sums = classes, np.zeros((1, len(classes)))
        self._frames = self._usable = 0
        self._guarantee = certificate and certificate.guarantee().model_dump()

    @property
    def is_final(self) -> bool:
        return bool(self.verdict) and self.verdict["decision"]["action"] != "more"

    def add(self, answer: AnswerDict) -> dict[str, Any]:
        self._frames += 1
        if not (gates := [each for each in answer["decision"]["reasons"] if each in _GATES]):
            self._usable += 1
            self._sums += frame_scores(np.array([*answer["probabilities"].values()]))
        (guess,), (margin,) = leads(self._sums, np.array([self._usable]))
        action, reasons = self._decide(margin, gates)
        self.verdict = {
            "label": self._classes[guess] if action == "accept" else None,
            "decision": {"action": action, "abstain": action != "accept", "reasons": reasons},
            "frames": self._frames,
            "margin": float(margin) if self._usable else None,
            "guarantee": self._guarantee,
        }
        return self.verdict

    def _decide(self, margin: float, gates: list[str]) -> tuple[SeriesAction, list[str]]:
        if self.certificate is None:
            return "refer", [*gates, "uncertified"]
        if margin >= self.certificate.threshold:
            return "accept", []
        return "more" if self._frames < self.cap else "refer", [*gates, "low_confidence"]

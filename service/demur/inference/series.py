"""The state of one series: its frames' Answers in, a verdict after each out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from demur.inference.grades import grade_field
from demur.inference.task import AnswerDict
from demur.inference.terms import Terms
from demur.policy.repeats import ShownFrames
from demur.policy.series import frame_scores, leads
from demur.schema.arrays import Pixels
from demur.schema.manifest import BY_LABEL, Policy

_GATES = ("poor_quality", "out_of_distribution")


class SeriesState:
    def __init__(
        self, policy: Policy, classes: Sequence[str], terms: Terms, frame_terms: Terms
    ) -> None:
        assert policy.series
        self.cap, self._terms = policy.series, terms
        self.frame_terms = frame_terms
        """What each frame's own Answer is given under. The verdict does not depend on it."""
        self.verdict: dict[str, Any] = {}
        """The fields of a SeriesVerdict, after the latest frame."""
        self._policy, self._scale, self._grades = policy, policy.scale(classes), 0.0
        self._stops_early = policy.strata != BY_LABEL
        self._sums, self._worst = np.zeros((1, len(terms.strata))), 0.0
        self._shown = ShownFrames()
        self._frames = self._passed = self._usable = self._repeats = 0

    @property
    def is_final(self) -> bool:
        """Whether the label and triage need no further frame."""
        triage = self.verdict.get("triage")
        return self._has_label and (not triage or triage["final"])

    @property
    def reads_on(self) -> bool:
        """Whether a further frame matters. No `clear` may leave a frame that was sent unread."""
        triage = self.verdict.get("triage")
        return not self.is_final or bool(triage and triage["call"] == "clear")

    @property
    def _has_label(self) -> bool:
        return bool(self.verdict) and self.verdict["decision"]["action"] != "more"

    def add(self, answer: AnswerDict, pixels: Pixels, *, complete: bool = False) -> None:
        """`complete` says that no frame follows."""
        was_final = self.is_final
        self._frames += 1
        is_new = not self._shown.is_repeat(pixels)
        self._repeats += not is_new
        if not (gates := [each for each in answer["decision"]["reasons"] if each in _GATES]):
            self._passed += 1
            self._worst = max(self._worst, answer["triage"]["score"] if answer["triage"] else 0)
            if is_new:
                self._usable += 1
                self._sums += frame_scores(np.array([*answer["probabilities"].values()]))
                self._grades += answer["grade"]["mean"] if self._scale else 0
        complete = complete or was_final
        is_last = complete or self._frames >= self.cap
        label = self.verdict if self._has_label else self._label(answer, gates, is_last)
        # One eye that is sent twice must not clear the other.
        clearable = self._passed == self._frames and (complete or (is_last and not self._repeats))
        triage = self._terms.triaged(self._worst, usable=self._passed > 0, clearable=clearable)
        if triage:
            is_settled = is_last or triage["call"] == "urgent" or not triage["guarantee"]["bounds"]
            triage["final"] = is_settled
            if was_final and triage["call"] == "urgent":
                triage["call"] = (
                    "unsure"  # Calibration counted no false alarm from so late a frame.
                )
        self.verdict = label | {"frames": self._frames, "triage": triage}

    def _label(self, answer: AnswerDict, gates: list[str], is_last: bool) -> dict[str, Any]:
        (guess,), (margin,) = leads(self._sums, np.array([self._usable]), self._scale)
        cut, guarantee = self._terms.by_guess[guess]
        action, reasons = "refer" if is_last else "more", [*gates, "low_confidence"]
        if is_last or self._stops_early or not self._terms.labels:
            if cut is None:
                action, reasons = "refer", [*gates, "uncertified"]
            elif margin >= cut:
                action, reasons = "accept", []
        label, grade = [*answer["probabilities"]][guess] if action == "accept" else None, None
        if self._scale and self._usable:
            grade = grade_field(self._policy, self._grades / self._usable, label)
        return {
            "label": label,
            "decision": {"action": action, "abstain": action != "accept", "reasons": reasons},
            "margin": float(margin) if self._usable else None,
            "guarantee": guarantee,
            "grade": grade,
        }

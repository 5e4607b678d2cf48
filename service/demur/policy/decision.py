"""The one rule that both calibration and serving apply."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from demur.schema.answer import Action
from demur.schema.arrays import Bools, Floats
from demur.schema.manifest import Gates
from demur.scores.combine import Evidence

REASONS = (
    "poor_quality",
    "out_of_distribution",
    "low_confidence",
    "critical_class_doubt",
    "uncertified",
)


@dataclass(slots=True)
class Verdicts:
    reasons: Bools
    """(batch, len(REASONS)): which reasons apply to each image."""
    ood_flag: Bools
    quality_flag: Bools

    @property
    def accepted(self) -> Bools:
        return np.asarray(~self.reasons.any(axis=1))

    @property
    def gated(self) -> Bools:
        """Foreign or spoilt, so that its probabilities say nothing."""
        return self.ood_flag | self.quality_flag

    def explained(self) -> list[tuple[Action, tuple[str, ...]]]:
        """Each image's action and reasons."""
        return [_explain(tuple(row)) for row in self.reasons.tolist()]


def decide(
    evidence: Evidence, *, gates: Gates, threshold: float | Floats | None, critical: Bools
) -> Verdicts:
    """Apply the gates and the selection threshold, which may differ from image to image.

    A threshold of None or NaN means no certificate. Each test is written so that a NaN score
    fails it.
    """
    count = len(evidence.guess)
    limit = np.nan if threshold is None else threshold
    uncertified = np.isnan(limit)
    ood_flag = _beyond(evidence.ood, gates.ood, count)
    quality_flag = _beyond(evidence.unfamiliar, gates.quality, count)
    spoilt = quality_flag if evidence.spoilt is None else quality_flag & evidence.spoilt
    reasons = np.empty((count, len(REASONS)), dtype=bool)
    reasons[:, 0] = spoilt
    reasons[:, 1] = ood_flag | (quality_flag ^ spoilt)
    reasons[:, 2] = ~((evidence.selection >= limit) | uncertified)
    reasons[:, 3] = _beyond(evidence.deferral, gates.critical, count) & ~critical[evidence.guess]
    reasons[:, 4] = uncertified
    return Verdicts(reasons, ood_flag, quality_flag)


def gated(evidence: Evidence, gates: Gates) -> Bools:
    """`Verdicts.gated`, which depends on no threshold."""
    count = len(evidence.guess)
    return _beyond(evidence.ood, gates.ood, count) | _beyond(
        evidence.unfamiliar, gates.quality, count
    )


def _beyond(scores: Floats | None, gate: float | None, count: int) -> Bools:
    if scores is None or gate is None:
        return np.zeros(count, dtype=bool)
    return ~(scores <= gate)


@cache
def _explain(applies: tuple[bool, ...]) -> tuple[Action, tuple[str, ...]]:
    reasons = tuple(reason for reason, on in zip(REASONS, applies, strict=True) if on)
    if not reasons:
        return "accept", reasons
    # A better picture cannot help a model that may accept nothing.
    retake = "poor_quality" in reasons and "uncertified" not in reasons
    return "retake" if retake else "refer", reasons

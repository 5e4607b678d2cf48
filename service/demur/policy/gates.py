"""Places the gates' thresholds."""

import math

import numpy as np

from demur.claims.outcomes import is_critical
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Gates, Policy
from demur.scores.combine import Evidence

FALSE_FLAG_RATE = 0.01


def familiar_gate(scores: Floats) -> float:
    """The score that 1% of known images exceed."""
    return float(np.quantile(scores, 1 - FALSE_FLAG_RATE, method="higher"))


def calibration_places_gates(policy: Policy, *, new_gates: bool) -> bool:
    """A series skips a gated frame and goes on, so a model for series keeps the gates of tune."""
    return new_gates and not policy.series


def share_to_place_gates(units: int) -> float:
    """How much of a calibration split the two gates take from the tests."""
    return 2 * _units_to_a_gate(units) / max(units, 2)


def placed_on_calibration(gates: Gates, evidence: Evidence, known: Bools) -> tuple[Gates, Bools]:
    """Move each gate to just below the highest 1% of the `known` units. Also mark what they pass.

    Only the units that pass may then be tested. Given the gates, they are independent draws from
    the images that pass (Tukey's statistically equivalent blocks).
    """
    passing, rank, moved = np.ones(len(known), bool), _units_to_a_gate(int(known.sum())), {}
    for name, scores in {"ood": evidence.ood, "quality": evidence.unfamiliar}.items():
        if scores is None or len(ranked := np.sort(scores[known & passing])) <= rank:
            continue
        if ranked[-rank] > np.median(ranked):  # Or else most are tied, and it would stop them all.
            moved[name] = float(np.nextafter(ranked[-rank], -np.inf))
            passing &= scores <= moved[name]
    return gates.model_copy(update=moved), passing


def tuned_critical_gate(
    evidence: Evidence, labels: Ints, critical: Bools, critical_risk: float | None
) -> float | None:
    """The critical gate for these tune images. None if no bound or no score asks for one."""
    if evidence.deferral is None or critical_risk is None:
        return None
    truly = is_critical(labels, critical)
    missed = evidence.deferral[truly & ~critical[evidence.guess]]
    return critical_gate(missed, critical_count=int(truly.sum()), critical_risk=critical_risk)


def critical_gate(
    miss_scores: Floats, *, critical_count: int, critical_risk: float
) -> float | None:
    """The loosest gate that holds the critical misses at half of `critical_risk`.

    `miss_scores` are the deferral scores of critical images given a safe label. Returns None
    if they are few enough without a gate.
    """
    allowed = math.floor(critical_count * critical_risk / 2)
    if len(miss_scores) <= allowed:
        return None
    return float(np.nextafter(np.sort(miss_scores)[allowed], -np.inf))


def _units_to_a_gate(known: int) -> int:
    return max(round(FALSE_FLAG_RATE * known), 1)

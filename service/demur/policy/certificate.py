"""Learn-then-Test with a fixed sequence (Angelopoulos, Bates, Candes, Jordan and Lei, 2021).

The thresholds and the place to start come from the tune split alone. The calibration units are
then tested in one order, so no correction for multiple tests is needed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.policy.binomial import DELTA, beta_binomial_pmf, max_errors, p_value
from demur.policy.decision import decide
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Certificate, Gates
from demur.scores.combine import Evidence

STANDARD_RISKS = (0.005, 0.01, 0.02, 0.05, 0.1)
_BLIND_START = 0.7
_SMOOTHING_STEPS = 5


@dataclass(frozen=True)
class OutcomeCounts:
    """What the whole rule did at each candidate threshold."""

    units: float
    critical_units: float
    accepted: Floats
    errors: Floats
    critical_misses: Floats


def candidate_thresholds(selection: Floats) -> tuple[float, ...]:
    """Quantiles of tune's selection score, one point of coverage apart, strictest first."""
    quantiles = np.quantile(selection, np.arange(100) / 100, method="lower")
    return tuple(np.unique(quantiles)[::-1].tolist())


def count_at_thresholds(
    evidence: Evidence,
    labels: Ints,
    *,
    weights: Floats,
    candidates: Sequence[float],
    gates: Gates,
    critical: Bools,
) -> OutcomeCounts:
    """Count outcomes; `weights` says how much of a unit each image is."""
    missed = critical[labels] & ~critical[evidence.guess]
    outcomes = np.stack([np.ones_like(missed), evidence.guess != labels, missed]) * weights
    counts = [
        outcomes @ decide(evidence, gates=gates, threshold=threshold, critical=critical).accepted
        for threshold in candidates
    ]
    return OutcomeCounts(weights.sum(), weights[critical[labels]].sum(), *np.transpose(counts))


def certify(
    calibration: OutcomeCounts,
    *,
    tune: OutcomeCounts | None,
    candidates: Sequence[float],
    risk: float,
    critical_risk: float | None,
    unit: Unit,
) -> Certificate | None:
    """Loosen the threshold while the test passes, and return the last pass. Never restart."""
    critical_units = round(calibration.critical_units)
    if tune is None:
        start = round(_BLIND_START * (len(candidates) - 1))
    else:
        start = likeliest_pass(tune, calibration.units, risk=risk, critical_risk=critical_risk)
    certificate = None
    for step in range(start, len(candidates)):
        accepted, errors = round(calibration.accepted[step]), round(calibration.errors[step])
        misses = round(calibration.critical_misses[step])
        p = p_value(errors=errors, units=accepted, risk=risk)
        if critical_risk is not None:
            p = max(p, p_value(errors=misses, units=critical_units, risk=critical_risk))
        if p > DELTA:
            break
        certificate = Certificate(
            risk=risk,
            confidence_level=1 - DELTA,
            critical_risk=critical_risk,
            unit=unit,
            threshold=candidates[step],
            units=round(calibration.units),
            accepted=accepted,
            errors=errors,
            critical_units=critical_units,
            critical_misses=misses,
        )
    return certificate


def certificate_at(certificates: Iterable[Certificate], risk: float) -> Certificate | None:
    """The certificate with the largest risk at or below `risk`."""
    return max((c for c in certificates if c.risk <= risk), key=lambda c: c.risk, default=None)


def likeliest_pass(
    tune: OutcomeCounts, units: float, *, risk: float, critical_risk: float | None
) -> int:
    """Where tune's errors make a pass most likely on `units` new units."""
    scale = units / tune.units

    def chance(errors: float, seen: float, rate: float) -> float:
        trials = round(seen * scale)
        allowed = max_errors(units=trials, risk=rate)
        jeffreys = {"a": errors + 0.5, "b": seen - errors + 0.5}
        return float(beta_binomial_pmf(up_to=allowed, trials=trials, **jeffreys).sum())

    chances = np.array(
        [chance(e, n, risk) for e, n in zip(tune.errors, tune.accepted, strict=True)]
    )
    if critical_risk is not None:
        critical = [chance(m, tune.critical_units, critical_risk) for m in tune.critical_misses]
        if any(critical):  # else tune has too few critical units to say; the errors still count
            chances *= critical
    if not chances.any():  # tune expects too few units everywhere; the loosest has the most
        return len(chances) - 1
    padded = np.pad(chances, _SMOOTHING_STEPS // 2, mode="edge")
    return int(np.convolve(padded, np.ones(_SMOOTHING_STEPS), mode="valid").argmax())

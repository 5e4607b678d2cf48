"""Learn-then-Test with a fixed sequence (Angelopoulos, Bates, Candes, Jordan and Lei, 2021).

The thresholds and the place to start come from the tune split alone. The calibration units are
then tested in one order, so no correction for multiple tests is needed. Nor is one needed for
several bounds, because a threshold passes only if all of them do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from demur.policy.binomial import DELTA, beta_binomial_pmf, max_errors, min_units, p_value
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Outcomes
from demur.policy.decision import decide
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Certificate, Gates, Policy
from demur.scores.combine import Evidence

STANDARD_RISKS = (0.005, 0.01, 0.02, 0.05, 0.1)
_SMOOTHING_STEPS = 5


@dataclass(frozen=True)
class OutcomeCounts:
    """What the whole rule did on `units` units. Each bound has a count at each candidate."""

    units: float
    among: dict[str, Floats]
    failures: dict[str, Floats]
    most_units: dict[str, int]
    """How many units each bound could count at best."""

    def at(self, step: int, policy: Policy) -> dict[str, BoundCount]:
        return {
            name: BoundCount(
                level=level,
                failures=round(self.failures[name][step]),
                units=round(self.among[name][step]),
            )
            for name, level in levels(policy).items()
        }


def policies_to_certify(policy: Policy) -> list[Policy]:
    """`policy` at its own risk and at each standard one, lowest first."""
    return [policy.model_copy(update={"risk": r}) for r in sorted({*STANDARD_RISKS, policy.risk})]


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
    verdicts = (decide(evidence, gates=gates, threshold=t, critical=critical) for t in candidates)
    steps = [Outcomes(labels, evidence.guess, each.accepted, critical) for each in verdicts]
    counts = OutcomeCounts(weights.sum(), {}, {}, {})
    for name, bound in BOUNDS.items():
        sums = [
            (weights @ among, weights @ (among & bad)) for among, bad in map(bound.count, steps)
        ]
        counts.among[name], counts.failures[name] = np.transpose(sums)
        counts.most_units[name] = bound.most_units(labels, weights, critical)
    return counts


def certify(
    calibration: OutcomeCounts,
    *,
    tune: OutcomeCounts,
    candidates: Sequence[float],
    policy: Policy,
    unit: Unit,
) -> Certificate | None:
    """Loosen the threshold while every bound passes, and return the last pass. Never restart."""
    certificate, units = None, round(calibration.units)
    for step in range(likeliest_pass(tune, calibration.units, policy), len(candidates)):
        counts = calibration.at(step, policy)
        if not all(map(_passes, counts.values())):
            break
        certificate = Certificate.of(
            counts, confidence_level=1 - DELTA, threshold=candidates[step], unit=unit, units=units
        )
    return certificate


def shortfall(
    calibration: OutcomeCounts, *, tune: OutcomeCounts, policy: Policy, unit: Unit
) -> str:
    """Say why `certify` finds no certificate, and what would pass. Empty if it finds one."""
    too_few = [
        BOUNDS[name].too_few(units, level, unit)
        for name, level in levels(policy).items()
        if (units := calibration.most_units[name]) < min_units(risk=level)
    ]
    if too_few:  # No threshold could pass, so what happened at one of them would only mislead.
        return " ".join(too_few)
    # The first pass is already a certificate, so a failure is always at the start.
    counts = calibration.at(likeliest_pass(tune, calibration.units, policy), policy)
    return " ".join(
        BOUNDS[name].why_failed(count, round(calibration.units), unit)
        for name, count in counts.items()
        if not _passes(count)
    )


def _passes(count: BoundCount) -> bool:
    return p_value(errors=count.failures, units=count.units, risk=count.level) <= DELTA


def certificate_at(certificates: Iterable[Certificate], risk: float) -> Certificate | None:
    """The certificate with the largest risk at or below `risk`."""
    return max((c for c in certificates if c.risk <= risk), key=lambda c: c.risk, default=None)


def likeliest_pass(tune: OutcomeCounts, units: float, policy: Policy) -> int:
    """The candidate at which tune's failures make a pass most likely on `units` new units."""
    scale = units / tune.units

    def chance(errors: float, seen: float, rate: float) -> float:
        trials = round(seen * scale)
        allowed = max_errors(units=trials, risk=rate)
        jeffreys = {"a": errors + 0.5, "b": seen - errors + 0.5}
        return float(beta_binomial_pmf(up_to=allowed, trials=trials, **jeffreys).sum())

    chances, *others = (
        np.vectorize(chance)(tune.failures[name], tune.among[name], level)
        for name, level in levels(policy).items()
    )
    for each in filter(np.any, others):  # A bound with too few tune units to say is left out.
        chances *= each
    if not chances.any():  # tune expects too few units everywhere; the loosest has the most
        return len(chances) - 1
    padded = np.pad(chances, _SMOOTHING_STEPS // 2, mode="edge")
    return int(np.convolve(padded, np.ones(_SMOOTHING_STEPS), mode="valid").argmax())

"""Learn-then-Test with a fixed sequence (Angelopoulos, Bates, Candes, Jordan and Lei, 2021).

The thresholds and the place to start come from the tune split alone. The calibration units are
then tested in one order, so no correction for multiple tests is needed. Nor is one needed for
several bounds, because a threshold passes only if all of them do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from demur.claims.binomial import DELTA, beta_binomial_pmf, max_errors, min_units, p_value
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Outcomes
from demur.policy.decision import decide
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Certificate, Gates, Policy
from demur.scores.combine import Evidence

STANDARD_RISKS = (0.005, 0.01, 0.02, 0.05, 0.1)
SMALL_TUNE_SLACK = 0.4
"""For strata and series, whose few tune units often show no error at a threshold that then fails.

A stricter start costs little, because the test goes on from it. A looser one can lose everything.
"""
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


def outcomes_at_thresholds(
    evidence: Evidence, labels: Ints, *, candidates: Sequence[float], gates: Gates, critical: Bools
) -> list[Outcomes]:
    verdicts = (decide(evidence, gates=gates, threshold=t, critical=critical) for t in candidates)
    return [Outcomes(labels, evidence.guess, each.accepted, critical) for each in verdicts]


def tally(steps: Sequence[Outcomes], weights: Floats) -> OutcomeCounts:
    """Count each candidate's outcomes; `weights` says how much of a unit each image is."""
    counts = OutcomeCounts(weights.sum(), {}, {}, {})
    for name, bound in BOUNDS.items():
        if bound.decision == "label":
            marks = map(bound.count, steps)
            sums = [(weights @ among, weights @ (among & bad)) for among, bad in marks]
            counts.among[name], counts.failures[name] = np.transpose(sums)
            counts.most_units[name] = bound.most_units(steps[0].labels, weights, steps[0].critical)
    return counts


def count_at_thresholds(
    evidence: Evidence,
    labels: Ints,
    *,
    weights: Floats,
    candidates: Sequence[float],
    gates: Gates,
    critical: Bools,
) -> OutcomeCounts:
    steps = outcomes_at_thresholds(
        evidence, labels, candidates=candidates, gates=gates, critical=critical
    )
    return tally(steps, weights)


@dataclass(frozen=True)
class FixedSequence:
    """One test: candidates from `start` on, each at level `delta`, until the first failure."""

    counts: OutcomeCounts
    candidates: Sequence[float]
    start: int
    """Chosen without the calibration labels."""
    policy: Policy
    unit: Unit
    delta: float = DELTA

    def certificate(self) -> Certificate | None:
        """Loosen the threshold while every bound passes, and return the last pass."""
        steps = range(self.start, len(self.candidates))
        if not (passed := list(takewhile(lambda step: not self._failed(step), steps))):
            return None
        return Certificate.of(
            self.counts.at(passed[-1], self.policy),
            confidence_level=1 - DELTA,
            threshold=self.candidates[passed[-1]],
            unit=self.unit,
            units=round(self.counts.units),
        )

    def shortfall(self) -> str:
        """Say why there is no certificate, and what would pass. Empty if there is one."""
        counts, unit, delta = self.counts, self.unit, self.delta
        too_few = [
            BOUNDS[name].too_few(units, level, unit, delta=delta)
            for name, level in levels(self.policy).items()
            if (units := counts.most_units[name]) < min_units(risk=level, delta=delta)
        ]
        if too_few:  # No threshold could pass, so what happened at one of them would only mislead.
            return " ".join(too_few)
        # The first pass is already a certificate, so a failure is always at the start.
        steps = [counts.at(step, self.policy) for step in range(self.start + 1)]
        total = round(counts.units)
        return " ".join(
            BOUNDS[name].why_failed([each[name] for each in steps], total, unit, delta=delta)
            for name in self._failed(self.start)
        )

    def _failed(self, step: int) -> list[str]:
        return [
            name
            for name, count in self.counts.at(step, self.policy).items()
            if p_value(errors=count.failures, units=count.units, risk=count.level) > self.delta
        ]


def pooled_sequence(
    calibration: OutcomeCounts,
    *,
    tune: OutcomeCounts,
    candidates: Sequence[float],
    policy: Policy,
    unit: Unit,
) -> FixedSequence:
    """The test of all the units together, from where the tune split expects a pass."""
    start = likeliest_pass(tune, calibration.units, policy)
    return FixedSequence(calibration, candidates, start, policy, unit)


def certificate_at(certificates: Iterable[Certificate], risk: float) -> Certificate | None:
    """The certificate with the largest risk at or below `risk`."""
    return max((c for c in certificates if c.risk <= risk), key=lambda c: c.risk, default=None)


def likeliest_pass(tune: OutcomeCounts, units: float, policy: Policy, *, slack: float = 0) -> int:
    """The candidate at which tune's failures make a pass most likely on `units` new units."""
    chances = (pass_chances(tune, units, *each) for each in levels(policy).items())
    return best_start(*chances, slack=slack)


def pass_chances(
    tune: OutcomeCounts, units: float, name: str, level: float, *, delta: float = DELTA
) -> Floats:
    """The chance that one bound passes at each candidate, on `units` new units."""
    scale = units / tune.units

    def chance(errors: float, seen: float) -> float:
        trials = round(seen * scale)
        allowed = max_errors(units=trials, risk=level, delta=delta)
        jeffreys = {"a": errors + 0.5, "b": seen - errors + 0.5}
        return float(beta_binomial_pmf(up_to=allowed, trials=trials, **jeffreys).sum())

    return np.array([*map(chance, tune.failures[name], tune.among[name])])


def best_start(chances: Floats, *others: Floats, slack: float = 0) -> int:
    """Where the bound on errors and the others are likeliest to pass together.

    With `slack`, the strictest place that is nearly as likely. The surer a pass, the nearer.
    """
    for each in filter(np.any, others):  # A bound with too few tune units to say is left out.
        chances = chances * each
    if not chances.any():  # tune expects too few units everywhere; the loosest has the most
        return len(chances) - 1
    padded = np.pad(chances, _SMOOTHING_STEPS // 2, mode="edge")
    sums = np.convolve(padded, np.ones(_SMOOTHING_STEPS), mode="valid")
    doubt = max(1 - sums.max() / _SMOOTHING_STEPS, 0)
    return int(np.argmax(sums >= (1 - slack * doubt) * sums.max()))

"""Strata: a threshold for each predicted class or each source, with bounds that hold together.

Each stratum tests its own errors. Any other bound is on the combined rule, whose thresholds depend
on the calibration data, so it cannot be tested there. It is tested on all the units at a common
threshold, which no stratum may go below. That suffices for a bound such as the critical misses,
whose units are fixed and whose failures only fall when fewer images are accepted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.claims.binomial import DELTA
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Outcomes
from demur.policy.certificate import (
    SMALL_TUNE_SLACK,
    FixedSequence,
    OutcomeCounts,
    best_start,
    pass_chances,
    tally,
)
from demur.schema.answer import Unit
from demur.schema.arrays import Floats, Ints
from demur.schema.manifest import BY_LABEL, Certificate, Policy


def stratum_delta(policy: Policy) -> float:
    """The level of each test: one a stratum, and one for each bound on the combined rule."""
    return DELTA / (len(policy.stratum_names) + len(levels(policy)) - 1)


def stratum_of(
    policy: Policy, classes: Sequence[str], guesses: Ints, sources: Sequence[str] | None
) -> Sequence[str]:
    """Each image's stratum, or "" if it has none."""
    if policy.strata == BY_LABEL:
        return [classes[guess] for guess in guesses]
    return [""] * len(guesses) if sources is None else sources


def thresholds(certificate: Certificate | None, names: Sequence[str]) -> Floats:
    """The threshold for an image of each of these strata, or NaN where it must be referred."""
    if certificate is None or certificate.strata is None:
        return np.full(len(names), certificate.threshold if certificate else np.nan)
    strata = certificate.strata
    return np.array([strata[name].threshold if name in strata else np.nan for name in names])


@dataclass(frozen=True)
class StratifiedOutcomes:
    """What each candidate threshold did on one split, whose images are in the strata `names`."""

    steps: Sequence[Outcomes]
    weights: Floats
    names: Sequence[str]

    @cached_property
    def pooled(self) -> OutcomeCounts:
        return tally(self.steps, self.weights)

    @cached_property
    def by_stratum(self) -> dict[str, OutcomeCounts]:
        """The pooled counts, but with each stratum's own units and errors."""
        names, index = np.unique(np.asarray(self.names, dtype=object), return_inverse=True)
        marks = [BOUNDS["errors"].count(step) for step in self.steps]
        among = np.array([np.bincount(index, self.weights * each) for each, _ in marks], float)
        wrong = np.array(
            [np.bincount(index, self.weights * (each & bad)) for each, bad in marks], float
        )
        return {
            name: self._with_errors(units, among[:, place], wrong[:, place])
            for place, (name, units) in enumerate(
                zip(names, np.bincount(index, self.weights), strict=True)
            )
            if units
        }

    def within(self, name: str) -> OutcomeCounts:
        nothing = np.zeros(len(self.steps))
        return self.by_stratum.get(name) or self._with_errors(0, nothing, nothing)

    def _with_errors(self, units: float, among: Floats, failures: Floats) -> OutcomeCounts:
        pooled = self.pooled
        return OutcomeCounts(
            units,
            pooled.among | {"errors": among},
            pooled.failures | {"errors": failures},
            pooled.most_units | {"errors": round(units)},
        )


def stratum_sequences(
    calibration: StratifiedOutcomes,
    *,
    tune: StratifiedOutcomes,
    candidates: Sequence[float],
    policy: Policy,
    unit: Unit,
) -> dict[str, FixedSequence]:
    """Each stratum's test. One that the tune split lacks starts where all of that split says."""
    delta, (errors, *others) = stratum_delta(policy), levels(policy).items()
    units = calibration.pooled.units
    shared = [pass_chances(tune.pooled, units, *bound, delta=delta) for bound in others]
    sequences = {}
    for name in policy.stratum_names:
        counts = calibration.within(name)
        own = pass_chances(
            tune.by_stratum.get(name, tune.pooled), counts.units, *errors, delta=delta
        )
        start = best_start(own, *shared, slack=SMALL_TUNE_SLACK * (name in tune.by_stratum))
        sequences[name] = FixedSequence(counts, candidates, start, policy, unit, delta)
    return sequences


def certify_strata(
    calibration: StratifiedOutcomes, sequences: Mapping[str, FixedSequence]
) -> Certificate | None:
    """The certified strata as one certificate, with the counts of the combined rule."""
    passed = {name: found for name, each in sequences.items() if (found := each.certificate())}
    if not passed:
        return None
    test = sequences[next(iter(passed))]
    served = {
        name: calibration.steps[test.candidates.index(c.threshold)] for name, c in passed.items()
    }
    accepted = [
        name in served and served[name].accepted[row] for row, name in enumerate(calibration.names)
    ]
    outcomes = calibration.steps[0]._replace(accepted=np.array(accepted))
    combined = tally([outcomes], calibration.weights).at(0, test.policy)
    shared = {"confidence_level": 1 - DELTA, "unit": test.unit}
    strata = {
        name: Certificate.of(
            combined | {"errors": each.bounds["errors"]},
            threshold=each.threshold,
            units=each.units,
            stratum=name,
            **shared,
        )
        for name, each in passed.items()
    }
    return Certificate.of(
        combined,
        threshold=max(each.threshold for each in strata.values()),
        units=round(calibration.pooled.units),
        strata=strata,
        **shared,
    )

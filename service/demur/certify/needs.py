"""How many calibration units each claim needs, which is known before any model has read them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demur.certify.calibration import sample_test, score_table
from demur.claims.binomial import BinomialTest
from demur.datasets.labelled import LabelledImages
from demur.policy.bounds import BOUNDS, levels
from demur.policy.bounds.base import Bound
from demur.policy.gates import calibration_places_gates, share_to_place_gates
from demur.policy.rules import rules_asked
from demur.policy.series import as_series
from demur.policy.units import Setting, Units
from demur.schema.manifest import Gates, Policy
from demur.scores.combine import Evidence


class Need(NamedTuple):
    """One bound's test, and how many units it would count if the model were flawless."""

    bound: Bound
    level: float
    series: bool
    stratum: str | None
    units: int
    test: BinomialTest

    @property
    def least(self) -> int:
        return self.test.least_units(self.level)


def needs(policy: Policy, data: LabelledImages, *, new_gates: bool = True) -> Iterator[Need]:
    """Of the calibration split `data`. Placing `new_gates` takes a few of its units."""
    policy = policy.model_copy(update={"within": 0})  # A flawless model is no grade off.
    guesses = data.labels.clip(max=len(data.classes) - 1)
    sure = np.equal.outer(guesses, range(len(data.classes))) * 1.0 if policy.series else None
    table = score_table(Evidence(guesses, np.ones(len(data))), sure, data, policy)
    setting = Setting(data.classes, policy, Gates(ood=None, quality=None, critical=None), ())
    kinds = [Units.of_images(table, setting, data.unit)]
    kinds += [as_series(table, setting)] if policy.series else []
    test, spent = sample_test(data), 0.0
    if calibration_places_gates(policy, new_gates=new_gates):
        spent = share_to_place_gates(len(set(data.units)))
    for rule in (rule for units in kinds for rule in rules_asked(policy, units)):
        if rule.units.labels_differ and rule.name == "label":
            continue
        each = rule.share_of_each(test).shared(rule.tests_in_a_search)
        for name, level in levels(policy, rule.name).items():
            for stratum in (
                rule.strata if rule.strata and name not in rule.pooled_bounds else [None]
            ):
                own = rule.units.within(stratum)
                units = BOUNDS[name].most_units(own.undecided, own.weights * (1 - spent))
                yield Need(BOUNDS[name], level, own.frames is not None, stratum, units, each)

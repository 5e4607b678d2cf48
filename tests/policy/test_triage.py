import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from demur.claims.binomial import ONE_SAMPLE, lower_bound
from demur.policy.triage import allowances, call
from demur.schema.certificates import triage_guarantee
from demur.schema.manifest import Policy
from support import worlds

SIDE_DELTA = 0.025


def certified(positives, negatives, *, miss=0.05, alarm=0.05, gated=(), safe_label=0):
    score = np.concatenate([positives, negatives])
    labels = np.repeat([1, safe_label], [len(positives), len(negatives)])
    policy = Policy(critical=("critical",), critical_risk=miss, false_alarm_risk=alarm)
    units = worlds.scored(policy, score, labels, gated=np.isin(np.arange(len(score)), gated))
    return worlds.certified("triage", policy, units)[None]


def test_the_thresholds_are_the_eighth_and_twelfth_order_statistics():
    positives, negatives = np.linspace(0.1, 1, 300), np.linspace(0.5, 0, 2000)
    rule = certified(positives[::-1], negatives[::-1], alarm=0.01)
    assert (rule.cuts["clear_below"], rule.cuts["urgent_above"]) == (positives[7], negatives[11])
    assert [each.failures for each in rule.bounds.values()] == [7, 11]
    assert call(positives[7], True, **rule.cuts) == "unsure"
    assert call(negatives[11], True, **rule.cuts) == "unsure"


def test_the_worked_lower_bounds_and_sizes():
    cleared = lower_bound(successes=1700, units=2000, delta=SIDE_DELTA)
    urgent = lower_bound(successes=240, units=300, delta=SIDE_DELTA)
    assert (cleared, urgent) == pytest.approx((0.833589, 0.750196), abs=1e-6)
    assert [ONE_SAMPLE.shared(2).least_units(each) for each in (0.05, 0.01)] == [72, 368]


@pytest.mark.parametrize(("positives", "miss_risk"), [(0, None), (71, None), (72, 0.05)])
def test_a_side_with_too_few_units_is_null_and_never_called(positives, miss_risk):
    rule = certified(np.linspace(0.6, 1, positives), np.linspace(0, 0.9, 500))
    guarantee = triage_guarantee(rule)
    assert (guarantee["miss_risk"], guarantee["false_alarm_risk"]) == (miss_risk, 0.05)
    assert call(0.0, True, **rule.cuts) == ("clear" if miss_risk else "unsure")
    assert call(1.0, True, **rule.cuts) == "urgent"


def test_an_image_that_meets_both_thresholds_or_is_gated_is_unsure():
    rule = certified(np.linspace(0.8, 1, 200), np.linspace(0, 0.2, 200))
    made = [call(score, True, **rule.cuts) for score in (0, 0.5, 1, np.nan)]
    assert made == ["clear", "unsure", "urgent", "unsure"]
    assert call(0, False, **rule.cuts) == "unsure"


def test_a_gated_image_stays_in_the_denominator_and_uses_up_no_miss():
    positives, negatives = np.linspace(0.1, 1, 300), np.linspace(0, 0.5, 2000)
    rule = certified(positives, negatives, alarm=0.01, gated=range(20))
    assert (rule.cuts["clear_below"], rule.bounds["triage_misses"].units) == (positives[27], 300)


def test_tied_scores_are_not_called():
    rule = certified(np.full(200, 0.5), np.full(200, 0.5))
    assert rule.critical_calls == rule.safe_calls == {"clear": 0, "unsure": 200, "urgent": 0}


def test_an_image_of_no_class_is_not_critical():
    rule = certified(np.linspace(0.5, 1, 100), np.linspace(0, 0.6, 300), safe_label=2)
    assert [each.units for each in rule.bounds.values()] == [100, 300]


@pytest.mark.parametrize(("positives", "misses"), [(126, 2), (155, 3), (185, 4), (212, 5)])
def test_few_critical_units_are_allowed_as_many_misses_as_if_they_were_tested_alone(
    positives, misses
):
    found = allowances({"misses": (positives, 0.05), "alarms": (6 * positives, 0.05)}, ONE_SAMPLE)
    assert found["misses"] == misses
    assert binom.cdf(misses + 1, positives, 0.05) > 0.05


LEVELS = st.sampled_from([0.01, 0.05, 0.2])


@given(st.integers(0, 3000), st.integers(0, 3000), LEVELS, LEVELS)
def test_the_two_sides_never_spend_more_than_delta(positives, negatives, miss, alarm):
    sides = {"misses": (positives, miss), "alarms": (negatives, alarm)}
    allowed = allowances(sides, ONE_SAMPLE)
    assert sum(binom.cdf(most, *sides[name]) for name, most in allowed.items()) <= 0.05 + 1e-12

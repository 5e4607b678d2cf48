import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from demur.claims.binomial import lower_bound, min_units, upper_bound
from demur.policy.triage import SIDE_DELTA, allowances, call, calls, certify_triage, deltas_of
from demur.schema.manifest import Policy

CRITICAL = np.array([False, True])


def certified(positives, negatives, *, miss=0.05, alarm=0.05, gated=(), safe_label=0):
    score = np.concatenate([positives, negatives])
    labels = np.repeat([1, safe_label], [len(positives), len(negatives)])
    policy = Policy(critical=("b",), critical_risk=miss, false_alarm_risk=alarm)
    stopped = np.isin(np.arange(len(score)), gated)
    return certify_triage(
        score, labels, gated=stopped, critical=CRITICAL, policy=policy, unit="image"
    )


def test_the_thresholds_are_the_eighth_and_twelfth_order_statistics():
    positives, negatives = np.linspace(0.1, 1, 300), np.linspace(0.5, 0, 2000)
    rule = certified(positives[::-1], negatives[::-1], alarm=0.01)
    assert (rule.clear_below, rule.urgent_above) == (positives[7], negatives[11])
    assert [each.failures for each in rule.bounds.values()] == [7, 11]
    assert call(positives[7], gated=False, rule=rule) == "unsure"
    assert call(negatives[11], gated=False, rule=rule) == "unsure"


def test_the_worked_lower_bounds_and_sizes():
    cleared = lower_bound(successes=1700, units=2000, delta=SIDE_DELTA)
    urgent = lower_bound(successes=240, units=300, delta=SIDE_DELTA)
    assert (cleared, urgent) == pytest.approx((0.833589, 0.750196), abs=1e-6)
    assert [min_units(risk=each, delta=SIDE_DELTA) for each in (0.05, 0.01)] == [72, 368]


@pytest.mark.parametrize(("positives", "miss_risk"), [(0, None), (71, None), (72, 0.05)])
def test_a_side_with_too_few_units_is_null_and_never_called(positives, miss_risk):
    rule = certified(np.linspace(0.6, 1, positives), np.linspace(0, 0.9, 500))
    guarantee = rule.guarantee()
    assert (guarantee.miss_risk, guarantee.false_alarm_risk) == (miss_risk, 0.05)
    assert call(0.0, gated=False, rule=rule) == ("clear" if miss_risk else "unsure")
    assert call(1.0, gated=False, rule=rule) == "urgent"


def test_an_image_that_meets_both_thresholds_or_is_gated_is_unsure():
    rule = certified(np.linspace(0.8, 1, 200), np.linspace(0, 0.2, 200))
    score, gated = np.array([0, 0.5, 1, 0, 1, np.nan]), np.array([0, 0, 0, 1, 1, 0], bool)
    made = calls(score, gated=gated, rule=rule)
    assert np.flatnonzero(made.cleared).tolist() == [0]
    assert np.flatnonzero(made.urgent).tolist() == [2]


def test_a_gated_image_stays_in_the_denominator_and_uses_up_no_miss():
    positives, negatives = np.linspace(0.1, 1, 300), np.linspace(0, 0.5, 2000)
    rule = certified(positives, negatives, alarm=0.01, gated=range(20))
    assert (rule.clear_below, rule.bounds["triage_misses"].units) == (positives[27], 300)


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
    found = allowances({"misses": (positives, 0.05), "alarms": (6 * positives, 0.05)})
    assert found["misses"] == misses
    assert binom.cdf(misses + 1, positives, 0.05) > 0.05


LEVELS = st.sampled_from([0.01, 0.05, 0.2])


@given(st.integers(0, 3000), st.integers(0, 3000), LEVELS, LEVELS)
def test_the_two_sides_never_spend_more_than_delta(positives, negatives, miss, alarm):
    scores = np.linspace(0, 1, positives), np.linspace(0, 1, negatives)
    rule = certified(*scores, miss=miss, alarm=alarm)
    deltas = deltas_of(rule)
    assert sum(deltas.values()) == pytest.approx(0.05 * bool(deltas))
    for name, each in rule.bounds.items():
        assert binom.cdf(each.failures, each.units, each.level) <= deltas[name] + 1e-12
        assert upper_bound(errors=each.failures, units=each.units, delta=deltas[name]) <= each.level

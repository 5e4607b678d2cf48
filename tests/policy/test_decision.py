from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demur.policy.decision import decide
from demur.policy.gates import critical_gate, familiar_gate
from demur.policy.units import one_per_group, share_of_group
from demur.schema.manifest import Gates
from demur.scores.combine import Evidence

GATES = Gates(ood=0.5, quality=0.5, critical=0.5)
CRITICAL = np.array([False, True])
FINE = {"guess": 0, "selection": 0.9, "ood": 0, "unfamiliar": 0, "spoilt": False, "deferral": 0}
shares = st.floats(0, 1)


def verdict(*, threshold=0.5, **changes):
    evidence = Evidence(**{name: np.array([value]) for name, value in (FINE | changes).items()})
    action, reasons = decide(
        evidence, gates=GATES, threshold=threshold, critical=CRITICAL
    ).explained()[0]
    return " ".join([action, *reasons])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "accept"),
        ({"selection": 0.5, "ood": 0.5, "unfamiliar": 0.5, "deferral": 0.5}, "accept"),
        ({"selection": 0.4}, "refer low_confidence"),
        ({"ood": 0.6}, "refer out_of_distribution"),
        ({"unfamiliar": 0.6}, "refer out_of_distribution"),
        ({"spoilt": True}, "accept"),
        ({"unfamiliar": 0.6, "spoilt": True}, "retake poor_quality"),
        (
            {"unfamiliar": 0.6, "spoilt": True, "ood": 0.6, "selection": 0},
            "retake poor_quality out_of_distribution low_confidence",
        ),
        ({"deferral": 0.6}, "refer critical_class_doubt"),
        ({"deferral": 0.6, "guess": 1}, "accept"),
        ({"threshold": None}, "refer uncertified"),
        ({"threshold": None, "unfamiliar": 1, "spoilt": True}, "refer poor_quality uncertified"),
    ],
)
def test_actions_and_reasons(changes, expected):
    assert verdict(**changes) == expected


@pytest.mark.parametrize("score", ["selection", "ood", "unfamiliar", "deferral", "threshold"])
def test_nan_is_never_accepted(score):
    assert verdict(**{score: np.nan}).startswith("refer")


@given(arrays(float, (4, 20), elements=shares), shares, shares)
def test_a_looser_threshold_accepts_all_that_a_stricter_one_does(scores, one, other):
    selection, ood, unfamiliar, deferral = scores
    evidence = Evidence(np.arange(20) % 2, selection, ood, unfamiliar, ood > 0.3, deferral)
    loose, strict = (
        decide(evidence, gates=GATES, threshold=threshold, critical=CRITICAL)
        for threshold in sorted([one, other])
    )
    assert not (strict.accepted & ~loose.accepted).any()
    assert loose.accepted.tolist() == [action == "accept" for action, _ in loose.explained()]


@given(arrays(float, st.integers(1, 400), elements=shares))
def test_a_familiar_gate_flags_at_most_one_percent_of_tune(scores):
    assert np.mean(scores > familiar_gate(scores)) <= 0.01


def test_a_familiar_gate_is_no_looser_than_it_must_be():
    assert familiar_gate(np.arange(1000.0)) == 990


@given(arrays(float, st.integers(0, 12), elements=shares), st.integers(12, 400))
def test_the_critical_gate_is_the_loosest_that_holds_misses_at_half_the_risk(misses, count):
    gate = critical_gate(misses, critical_count=count, critical_risk=0.05)
    if gate is None:
        assert len(misses) <= count // 40
    else:
        assert np.sum(misses <= gate) <= count // 40 < np.sum(misses <= np.nextafter(gate, 2))


@given(st.lists(st.sampled_from("abcde"), min_size=1), st.integers(0, 99))
def test_every_group_weighs_one(groups, seed):
    for weights in (one_per_group(groups, seed=seed), share_of_group(groups)):
        totals = Counter()
        for group, weight in zip(groups, weights, strict=True):
            totals[group] += weight
        assert list(totals.values()) == pytest.approx([1] * len(set(groups)))


def test_each_image_of_a_group_is_as_likely_to_be_drawn():
    draws = np.mean([one_per_group([*"aaaab"], seed=seed) for seed in range(1000)], axis=0)
    assert draws == pytest.approx([0.25] * 4 + [1], abs=0.05)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.claims.binomial import p_value
from demur.inference.series import SeriesState
from demur.policy.certificate import FixedSequence, OutcomeCounts
from demur.policy.series import replay
from demur.schema.manifest import BoundCount, Certificate, Policy

WORKED = np.array([[0.9, 0.1], [0.6, 0.4], [0.95, 0.05]])


def one_series(probabilities, gated=None, *, cap=10):
    frames = len(probabilities)
    gated = np.zeros(frames, bool) if gated is None else np.array(gated, bool)
    return replay(probabilities, gated, np.zeros(frames, int), ["a"] * frames, cap=cap)


@pytest.mark.parametrize(
    ("margin", "accepted", "frames"), [(2, True, 1), (3, True, 3), (4, False, 3)]
)
def test_it_stops_at_the_first_frame_that_reaches_the_margin(margin, accepted, frames):
    assert [each.item() for each in one_series(WORKED).stop(margin)] == [0, accepted, frames]


def test_the_first_failure_ends_the_test_though_a_later_margin_would_pass():
    accepted, errors = [150, 180, 190, 200], [1, 3, 5, 4]
    chances = [p_value(errors=e, units=a, risk=0.05) for a, e in zip(accepted, errors, strict=True)]
    assert chances == pytest.approx([0.004052, 0.019014, 0.083056, 0.026447], abs=1e-6)
    counts = OutcomeCounts(200, {"errors": accepted}, {"errors": errors}, {"errors": 200})
    served = FixedSequence(counts, [4, 3, 2, 1], 0, Policy(risk=0.05), "group").certificate()
    assert (served.threshold, served.accepted, served.errors) == (3, 180, 3)


def test_a_gated_frame_uses_up_the_cap_and_adds_nothing():
    frames = np.insert(WORKED, [0, 1], [0.0, 1.0], axis=0)
    gated = [1, 0, 1, 0, 0]
    margins = one_series(frames, gated).margins[0]
    assert margins == pytest.approx([-np.inf, 2.197225, 2.197225, 1.840380, 3.202636], abs=1e-6)
    assert not one_series(frames, gated, cap=4).stop(3)[1]


def test_groups_may_be_interleaved_and_of_any_length():
    frames = np.array([WORKED[0], [0.2, 0.8], WORKED[1], WORKED[2]])
    table = replay(frames, np.zeros(4, bool), np.array([0, 1, 0, 0]), "abaa", cap=10)
    assert table.labels.tolist() == [0, 1]
    assert [each.tolist() for each in table.stop(3)] == [[0, 1], [True, False], [3, 1]]


@given(st.integers(0, 1000), st.integers(1, 8), st.floats(0.25, 6))
def test_serving_applies_the_rule_that_calibration_replays(seed, cap, margin):
    rng, classes = np.random.default_rng(seed), ["a", "b", "c"]
    probabilities, gated = rng.dirichlet([0.6, 0.2, 0.2], cap), rng.random(cap) < 0.3
    bounds = {"errors": BoundCount(level=0.05, failures=0, units=99)}
    certificate = Certificate.of(
        bounds, threshold=margin, confidence_level=0.95, unit="group", units=99
    )
    state = SeriesState(classes=classes, cap=cap, certificate=certificate, frame_certificate=None)
    for row, stopped in zip(probabilities, gated, strict=True):
        decision = {"reasons": ["poor_quality"] * int(stopped) + ["uncertified"]}
        if not state.is_final:
            state.add({"probabilities": dict(zip(classes, row, strict=True)), "decision": decision})
    (guess,), (accepted,), (frames,) = one_series(probabilities, gated, cap=cap).stop(margin)
    assert state.is_final
    assert state.verdict["label"] == (classes[guess] if accepted else None)
    assert state.verdict["frames"] == frames

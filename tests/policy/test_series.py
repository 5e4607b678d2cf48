import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import demur
from demur.bundle.store import read_bundle
from demur.claims.binomial import ONE_SAMPLE, p_value
from demur.inference.series import SeriesState
from demur.inference.terms import Terms
from demur.policy.labels import first_sure, frames_read
from demur.policy.repeats import ShownFrames
from demur.policy.rules import outcomes_under
from demur.policy.search import FixedSequence, Tally
from demur.schema.manifest import BoundCount, Claim, Policy
from support import tiny, tracks, worlds

WORKED = np.array([[0.9, 0.1], [0.6, 0.4], [0.95, 0.05]])
COUNT = BoundCount(level=0.05, failures=0, units=99)


def one_series(probabilities, gated=None, *, cap=10):
    zeros = np.zeros(len(probabilities), int)
    return worlds.scored(Policy(series=cap), probabilities, zeros, gated=gated, groups=zeros)


def stop(units, margin):
    return first_sure(units, margin)[1].tolist(), frames_read(units, margin).tolist()


@pytest.mark.parametrize(
    ("margin", "accepted", "frames"), [(2, True, 1), (3, True, 3), (4, False, 3)]
)
def test_it_stops_at_the_first_frame_that_reaches_the_margin(margin, accepted, frames):
    assert stop(one_series(WORKED), margin) == ([accepted], [frames])


def test_the_first_failure_ends_the_test_though_a_later_margin_would_pass():
    accepted, errors = [150, 180, 190, 200], [1, 3, 5, 4]
    chances = [p_value(errors=e, units=a, risk=0.05) for a, e in zip(accepted, errors, strict=True)]
    assert chances == pytest.approx([0.004052, 0.019014, 0.083056, 0.026447], abs=1e-6)
    counts = {"errors": Tally(accepted, errors, 200, 200)}
    assert FixedSequence(counts, {"errors": 0.05}, 0, ONE_SAMPLE).last_pass() == 1


def test_a_gated_frame_uses_up_the_cap_and_adds_nothing():
    frames = np.insert(WORKED, [0, 1], [0.0, 1.0], axis=0)
    gated = [1, 0, 1, 0, 0]
    margins = one_series(frames, gated).sureness[0]
    assert margins == pytest.approx([-np.inf, 2.197225, 2.197225, 1.840380, 3.202636], abs=1e-6)
    assert stop(one_series(frames, gated, cap=4), 3) == ([False], [4])


def test_groups_may_be_interleaved_and_of_any_length():
    frames, labels = np.array([WORKED[0], [0.2, 0.8], WORKED[1], WORKED[2]]), np.array([0, 1, 0, 0])
    units = worlds.scored(Policy(series=10), frames, labels, groups=labels)
    assert (units.undecided.labels.tolist(), units.labels_differ) == ([0, 1], False)
    assert stop(units, 3) == ([True, False], [3, 1])


def test_a_group_is_critical_if_any_of_its_labels_is():
    policy, groups = Policy(series=2, critical=("critical",)), np.array([0, 0, 1, 1, 2, 2, 2])
    units = worlds.scored(policy, np.full(7, 0.5), np.array([0, 1, 0, 2, 0, 0, 1]), groups=groups)
    assert units.undecided.truly_critical.tolist() == [True, False, True]
    assert units.labels_differ


def claim(rule, cuts, stratum=None):
    bounds = {"errors" if rule == "label" else "triage_misses": COUNT}
    return Claim(rule=rule, stratum=stratum, cuts=cuts, bounds=bounds, unit="group", units=99)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(0, 2), st.booleans(), st.booleans())
def test_serving_applies_the_rules_that_calibration_replays(seed, frames, spare, by_label, graded):
    rng, classes = np.random.default_rng(seed), ("a", "b", "c")
    probabilities, gated = rng.dirichlet([0.6, 0.2, 0.2], frames), rng.random(frames) < 0.2
    shades = rng.integers(4, size=frames)
    repeats = np.array([each in shades[:place] for place, each in enumerate(shades)])
    strata = {"strata": "label", "stratum_names": classes} if by_label else {}
    grades = {"grades": ("a", "c", "b"), "within": 1} if graded else {}
    policy = Policy(series=frames + spare, critical=("c",), **strata, **grades)
    zeros = np.zeros(frames, int)
    labels = {None: claim("label", {} if by_label else {"accept_from": rng.uniform(0.25, 5)})}
    labels |= {n: claim("label", {"accept_from": rng.uniform(0.25, 3)}, n) for n in "ab" * by_label}
    triage = {None: claim("triage", {"clear_below": rng.random(), "urgent_above": rng.random()})}

    terms = Terms(labels, triage, None, classes if by_label else [None] * 3)
    state = SeriesState(policy, classes, terms, terms)
    for place, (row, stopped) in enumerate(zip(probabilities, gated, strict=True)):
        answer = {
            "probabilities": dict(zip(classes, row, strict=True)),
            "triage": {"score": row[2]},
            "grade": {"mean": row @ [0, 2, 1]},
        }
        answer["decision"] = {"reasons": ["poor_quality"] * int(stopped) + ["uncertified"]}
        if not state.is_final:
            complete = bool(spare or repeats.any()) and place + 1 == frames
            state.add(answer, tiny.flat(60 * shades[place]), complete=complete)
    units = worlds.scored(
        policy, probabilities, zeros, gated=gated, groups=zeros, classes=classes, repeats=repeats
    )
    replayed = outcomes_under(policy, units, labels, triage)
    assert state.is_final
    assert state.verdict["label"] == (classes[replayed.guesses[0]] if replayed.accepted else None)
    assert replayed.calls(np.ones(1, bool))[state.verdict["triage"]["call"]] == 1


@pytest.mark.parametrize("brightness", [1, 0.1])
def test_a_frame_is_a_repeat_despite_noise_or_jpeg_and_a_moved_one_is_not(brightness):
    rng, shown = np.random.default_rng(0), ShownFrames()
    scene = rng.integers(20, 235, (8, 9, 3)).repeat(12, 0).repeat(12, 1) * brightness
    frame = scene[:, :96].astype(np.uint8)
    noisy = (frame + rng.normal(0, 6 * brightness, frame.shape)).round().clip(0, 255)
    encoded = Image.open(io.BytesIO(tiny.encode(frame, "JPEG", quality=98, subsampling=0)))
    frames = frame, frame, noisy, encoded, scene[:, 3:99], frame
    found = [shown.is_repeat(np.asarray(each, np.uint8)) for each in frames]
    assert found == [False, True, True, True, False, True]


def test_one_eye_sent_twice_does_not_clear_a_patient(series_bundle):
    def call(frames):
        series = demur.load(series_bundle).series()
        return [series.add(each, channels="rgb") for each in frames][-1].triage.call

    assert call([tiny.flat(tiny.CENTRES[0] + 4 * step) for step in range(4)]) == "clear"
    assert call([tiny.RED] * 4) == "unsure"


def test_no_series_is_longer_than_those_of_calibration(tiny_bundle):
    listed = tracks.examples(60, seed=3, frames=2)
    assert tracks.certified(read_bundle(tiny_bundle), listed, series=9).manifest.policy.series == 2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from demur.claims import binomial
from demur.claims.binomial import ONE_SAMPLE
from demur.policy.labels import candidate_thresholds
from demur.policy.search import FixedSequence, Tally, likeliest_pass, pass_chances
from demur.schema.manifest import BoundCount

risks = st.floats(0.002, 0.5)
BOTH = {"errors": 0.01, "critical_misses": 0.05}


def counts(accepted, errors, *, misses=None, critical_units=0):
    """The counts at each candidate, of which the last accepts every unit."""
    steps, units = len(errors), accepted[-1]
    critical, misses = np.full(steps, critical_units), np.array(misses or [0] * steps)
    return {
        "errors": Tally(np.array(accepted), np.array(errors), units, units),
        "critical_misses": Tally(critical, misses, units, critical_units),
    }


def pointing_at(step, found):
    """A tune split that is flawless at `step`, the first or the last, and hopeless elsewhere."""
    steps = len(found["errors"].among)
    errors = [0 if each == step else 5000 for each in range(steps)]
    return counts([10_000] * steps, errors, critical_units=10_000)


def start(tune, found, levels):
    return likeliest_pass(pass_chances(tune, found, levels, ONE_SAMPLE))


def certified(found, *, critical_risk=None, tune=None):
    """The errors at the last pass. By default, the test starts at the strictest candidate."""
    levels = BOTH if critical_risk else {"errors": 0.01}
    first = start(tune or pointing_at(0, found), found, levels)
    if (step := FixedSequence(found, levels, first, ONE_SAMPLE).last_pass()) is None:
        return None
    failures, units = found["errors"].at(step)
    return BoundCount(level=0.01, failures=failures, units=units)


def shortfall(found, levels, unit, first=0):
    return FixedSequence(found, levels, first, ONE_SAMPLE).shortfall(unit)


@pytest.mark.parametrize(
    ("risk", "least"), [(0.01, [299, 473, 628]), (0.005, [598, 947, 1258]), (0.05, [59, 93, 124])]
)
def test_least_units_for_none_one_and_two_errors(risk, least):
    assert [ONE_SAMPLE.least_units(risk, errors) for errors in range(3)] == least


@given(st.integers(0, 60), st.integers(0, 3000), risks)
def test_p_value_is_the_binomial_cdf(errors, more, risk):
    found = binomial.p_value(errors=errors, units=errors + more, risk=risk)
    assert found == pytest.approx(stats.binom.cdf(errors, errors + more, risk), abs=1e-10)


@given(st.integers(0, 40), risks)
def test_least_units_most_errors_and_upper_bound_agree(errors, risk):
    units = ONE_SAMPLE.least_units(risk, errors)
    assert ONE_SAMPLE.most_failures(units, risk) == errors
    assert ONE_SAMPLE.most_failures(units - 1, risk) == errors - 1
    assert binomial.upper_bound(errors=errors, units=units) <= risk
    assert binomial.upper_bound(errors=errors, units=units - 1) > risk


def test_no_units_prove_nothing():
    assert binomial.p_value(errors=0, units=0, risk=0.5) == 1
    assert binomial.upper_bound(errors=0, units=0) == 1
    assert ONE_SAMPLE.most_failures(0, 0.5) == -1


def test_beta_binomial_matches_scipy():
    found = binomial.beta_binomial_pmf(up_to=20, trials=500, a=3.5, b=200.5)
    assert found == pytest.approx(stats.betabinom.pmf(range(21), 500, 3.5, 200.5))


def test_candidates_step_by_one_point_of_coverage():
    scores = np.random.default_rng(0).random(1000)
    coverage = [np.mean(scores >= threshold) for threshold in candidate_thresholds(scores)]
    assert coverage == pytest.approx(np.arange(1, 101) / 100, abs=0.0011)


def test_tied_scores_give_one_candidate():
    assert candidate_thresholds(np.ones(50)) == (1.0,)


def test_299_units_certify_one_percent_and_298_do_not():
    assert certified(counts([299], [0])).units == 299
    assert certified(counts([298], [0])) is None


def test_the_last_pass_is_served():
    certificate = certified(counts([300, 480, 500], [0, 1, 2]))
    assert (certificate.units, certificate.failures) == (480, 1)


def test_a_failure_is_never_followed_by_a_restart():
    assert certified(counts([300, 400, 9000], [0, 1, 1])).units == 300
    assert certified(counts([400, 9000], [1, 1])) is None


def test_the_tune_split_alone_says_where_the_test_starts():
    found = counts([300, 400, 9000], [0, 1, 1])  # passes, fails, passes
    assert certified(found, tune=pointing_at(0, found)).units == 300
    assert certified(found, tune=pointing_at(2, found)).units == 9000


def test_the_test_starts_past_the_thresholds_that_accept_too_few():
    accepted = [*range(10, 1010, 10)]
    tune = counts(accepted, [0] * 80 + [*range(5, 105, 5)])
    found = counts(accepted, [0] * 85 + [*range(20, 320, 20)])
    assert 29 <= start(tune, found, {"errors": 0.01}) < 80
    assert certified(found, tune=tune).units == 850
    assert certified(found, tune=pointing_at(0, found)) is None


def test_the_critical_bound_needs_59_critical_units():
    assert certified(counts([900], [0], critical_units=59), critical_risk=0.05)
    assert certified(counts([900], [0], critical_units=58), critical_risk=0.05) is None


def test_a_tune_split_without_critical_images_still_steers_clear_of_errors():
    tune = counts([*range(10, 1010, 10)], [0] * 80 + [*range(5, 105, 5)])
    found = counts([2000], [0])
    assert start(tune, found, BOTH) == start(tune, found, {"errors": 0.01}) < 80


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (
            counts([200, 235], [0, 0], critical_units=99),
            "Too few groups: there are 235, and 1% needs 299 accepted groups with no error, 473 "
            "with one, 628 with two.",
        ),
        (counts([250, 400], [0, 9], critical_units=99), "were accepted: 250 of 400"),
        (counts([500], [2], critical_units=99), "where 1 would pass. That many errors need 628"),
        (counts([500], [50], critical_units=99), "No stricter threshold shows a low enough"),
        (counts([500], [9], critical_units=20), "are 20, and a critical risk of 5% needs 59"),
        (counts([235], [9], misses=[9], critical_units=99), "there are 235"),
        (counts([900], [3], misses=[3], critical_units=99), "3 of 99 critical groups"),
    ],
)
def test_a_failure_is_explained_by_its_one_cause(found, words):
    why = shortfall(found, BOTH, "group")
    assert words in why
    assert why.count(":") == 1


@pytest.mark.parametrize(
    ("accepted", "words"),
    [
        (434, "A stricter threshold had 0 among 434 images, but it cannot be chosen after"),
        (200, "A stricter threshold had 0 among 200 images, which needs 99 more."),
        (20, "No stricter threshold shows a low enough rate."),
    ],
)
def test_a_stricter_threshold_is_named_only_if_it_shows_promise(accepted, words):
    found = counts([accepted, 900], [0, 20])
    assert words in shortfall(found, {"errors": 0.01}, "image", first=1)


@given(st.integers(0, 700), st.integers(0, 6), st.integers(0, 150), st.integers(0, 3))
def test_there_is_an_explanation_exactly_when_there_is_no_certificate(right, wrong, safe, missed):
    found = counts([right + wrong], [wrong], misses=[missed], critical_units=safe + missed)
    why = shortfall(found, BOTH, "image")
    assert bool(why) == (certified(found, critical_risk=0.05) is None)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from demur.claims import binomial
from demur.policy.certificate import (
    OutcomeCounts,
    candidate_thresholds,
    certificate_at,
    likeliest_pass,
    pooled_sequence,
)
from demur.schema.manifest import Policy

risks = st.floats(0.002, 0.5)


def counts(accepted, errors, *, misses=None, critical_units=0):
    """The counts at each candidate, of which the last accepts every unit."""
    among = {"errors": accepted, "critical_misses": [critical_units] * len(errors)}
    failures = {"errors": errors, "critical_misses": misses or [0] * len(errors)}
    arrays = (
        {name: np.array(row, float) for name, row in each.items()} for each in (among, failures)
    )
    return OutcomeCounts(accepted[-1], *arrays, {name: row[-1] for name, row in among.items()})


def pointing_at(step, found):
    """A tune split that is flawless at `step`, the first or the last, and hopeless elsewhere."""
    steps = len(found.among["errors"])
    errors = [0 if each == step else 5000 for each in range(steps)]
    return counts([10_000] * steps, errors, critical_units=10_000)


def certified(found, *, risk=0.01, critical_risk=None, tune=None):
    """By default, the tune split starts the test at the strictest candidate."""
    candidates = np.linspace(0.9, 0.1, len(found.among["errors"])).tolist()
    policy = Policy(risk=risk, critical=("a",), critical_risk=critical_risk)
    tune = tune or pointing_at(0, found)
    return pooled_sequence(
        found, tune=tune, candidates=candidates, policy=policy, unit="image"
    ).certificate()


def shortfall(found, **rest):
    return pooled_sequence(found, candidates=range(len(found.among["errors"])), **rest).shortfall()


@pytest.mark.parametrize(
    ("risk", "least"), [(0.01, [299, 473, 628]), (0.005, [598, 947, 1258]), (0.05, [59, 93, 124])]
)
def test_least_units_for_none_one_and_two_errors(risk, least):
    assert [binomial.min_units(risk=risk, errors=errors) for errors in range(3)] == least


@given(st.integers(0, 60), st.integers(0, 3000), risks)
def test_p_value_is_the_binomial_cdf(errors, more, risk):
    found = binomial.p_value(errors=errors, units=errors + more, risk=risk)
    assert found == pytest.approx(stats.binom.cdf(errors, errors + more, risk), abs=1e-10)


@given(st.integers(0, 40), risks)
def test_least_units_most_errors_and_upper_bound_agree(errors, risk):
    units = binomial.min_units(risk=risk, errors=errors)
    assert binomial.max_errors(units=units, risk=risk) == errors
    assert binomial.max_errors(units=units - 1, risk=risk) == errors - 1
    assert binomial.upper_bound(errors=errors, units=units) <= risk
    assert binomial.upper_bound(errors=errors, units=units - 1) > risk


def test_no_units_prove_nothing():
    assert binomial.p_value(errors=0, units=0, risk=0.5) == 1
    assert binomial.upper_bound(errors=0, units=0) == 1
    assert binomial.max_errors(units=0, risk=0.5) == -1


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
    assert certified(counts([299], [0])).accepted == 299
    assert certified(counts([298], [0])) is None


def test_the_last_pass_is_served():
    certificate = certified(counts([300, 480, 500], [0, 1, 2]))
    assert (certificate.accepted, certificate.errors, certificate.units) == (480, 1, 500)


def test_a_failure_is_never_followed_by_a_restart():
    assert certified(counts([300, 400, 9000], [0, 1, 1])).accepted == 300
    assert certified(counts([400, 9000], [1, 1])) is None


def test_the_tune_split_alone_says_where_the_test_starts():
    found = counts([300, 400, 9000], [0, 1, 1])  # passes, fails, passes
    assert certified(found, tune=pointing_at(0, found)).accepted == 300
    assert certified(found, tune=pointing_at(2, found)).accepted == 9000


def test_the_test_starts_past_the_thresholds_that_accept_too_few():
    accepted = [*range(10, 1010, 10)]
    tune = counts(accepted, [0] * 80 + [*range(5, 105, 5)])
    found = counts(accepted, [0] * 85 + [*range(20, 320, 20)])
    assert 29 <= likeliest_pass(tune, 1000, Policy()) < 80
    assert certified(found, tune=tune).accepted == 850
    assert certified(found, tune=pointing_at(0, found)) is None


def test_the_critical_bound_needs_59_critical_units():
    assert certified(counts([900], [0], critical_units=59), critical_risk=0.05)
    assert certified(counts([900], [0], critical_units=58), critical_risk=0.05) is None


def test_a_tune_split_without_critical_images_still_steers_clear_of_errors():
    tune = counts([*range(10, 1010, 10)], [0] * 80 + [*range(5, 105, 5)])
    start = likeliest_pass(tune, 2000, Policy(critical=("a",), critical_risk=0.05))
    assert start == likeliest_pass(tune, 2000, Policy()) < 80


def test_a_request_takes_the_largest_risk_at_or_below_its_own():
    certificates = [certified(counts([900], [0]), risk=risk) for risk in (0.01, 0.05)]
    assert certificate_at(certificates, 0.009) is None
    assert [certificate_at(certificates, r).risk for r in (0.01, 0.049, 0.5)] == [0.01, 0.01, 0.05]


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
        (counts([500], [50], critical_units=99), "more data is unlikely to help"),
        (counts([500], [9], critical_units=20), "are 20, and a critical risk of 5% needs 59"),
        (counts([235], [9], misses=[9], critical_units=99), "there are 235"),
        (counts([900], [3], misses=[3], critical_units=99), "3 of 99 critical groups"),
    ],
)
def test_a_failure_is_explained_by_its_one_cause(found, words):
    policy = Policy(critical=("a",), critical_risk=0.05)
    why = shortfall(found, tune=pointing_at(0, found), policy=policy, unit="group")
    assert words in why
    assert why.count(":") == 1


@pytest.mark.parametrize(
    ("accepted", "words"),
    [
        (434, "A stricter threshold had 0 among 434 images, but it cannot be chosen after"),
        (200, "A stricter threshold had 0 among 200 images, which needs 99 more."),
        (20, "more data is unlikely to help"),
    ],
)
def test_more_data_is_called_useless_only_if_no_threshold_shows_promise(accepted, words):
    found = counts([accepted, 900], [0, 20])
    assert words in shortfall(found, tune=pointing_at(1, found), policy=Policy(), unit="image")


@given(st.integers(0, 700), st.integers(0, 6), st.integers(0, 150), st.integers(0, 3))
def test_there_is_an_explanation_exactly_when_there_is_no_certificate(right, wrong, safe, missed):
    found = counts([right + wrong], [wrong], misses=[missed], critical_units=safe + missed)
    policy = Policy(critical=("a",), critical_risk=0.05)
    why = shortfall(found, tune=pointing_at(0, found), policy=policy, unit="image")
    assert bool(why) == (certified(found, critical_risk=0.05) is None)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from demur.evaluation import metrics
from demur.scores.ranking import auroc, fpr95

RISING = np.arange(5.0)
tied_scores = arrays(float, st.integers(1, 20), elements=st.sampled_from([0, 0.5, 1, 2]))


def test_risk_curve_worked_values():
    curve = metrics.risk_curve(RISING[::-1], np.array([0, 0, 1, 0, 1], bool)[::-1])
    assert_allclose(curve, [0, 0, 1 / 3, 1 / 4, 2 / 5])
    assert metrics.ausc(curve) == pytest.approx(0.196206, abs=1e-6)
    assert metrics.aurc(curve) == pytest.approx(59 / 300)


def test_critical_misses_are_counted_among_all_critical_images_and_safe_guesses():
    truly, safe = np.array([0, 1, 1, 0, 1], bool), np.array([1, 0, 1, 1, 1], bool)
    curve = metrics.critical_miss_curve(RISING, truly=truly, safe=safe)
    assert_allclose(curve, [0, 1 / 3, 1 / 3, 2 / 3])


def test_the_probability_of_a_critical_class_beats_random_deferral():
    """Among the critical images that are kept it would lose, by deferring the right calls first."""
    rng = np.random.default_rng(0)
    probability = rng.beta(0.5, 2, 5000)
    truth = {"truly": rng.random(5000) < probability, "safe": probability < 0.5}
    own, random = (metrics.critical_miss_curve(s, **truth) for s in (probability, rng.random(5000)))
    assert metrics.ausc(own) < 0.6 * metrics.ausc(random)


def test_ties_keep_the_order_of_the_images():
    curve = metrics.risk_curve(np.zeros(100), np.arange(100) >= 50)
    assert (curve[49], curve[99]) == (0, 0.5)


def test_a_coverage_keeps_the_ceiling_despite_rounding():
    kept = metrics.at_coverage(np.arange(1.0, 101), np.array([0, 0.07, 0.071, 0.55, 1]))
    assert kept.tolist() == [1, 7, 8, 55, 100]


def test_brier_sums_over_classes():
    assert metrics.brier(np.array([[0.7, 0.2, 0.1]]), np.array([0])) == pytest.approx(0.14)
    assert metrics.brier(np.array([[0.0, 1, 0]]), np.array([0])) == 2


def test_ece_does_not_let_over_and_under_confidence_cancel():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.6, 0.4], [0.6, 0.4]])
    assert metrics.ece(probabilities, np.array([0, 1, 0, 0])) == pytest.approx(0.4)
    assert metrics.ece(np.eye(2), np.array([0, 1])) == 0


def test_balanced_accuracy_weighs_a_rare_class_fully():
    guesses, labels = np.zeros(10, int), np.array([0] * 9 + [1])
    assert metrics.accuracy(guesses, labels) == 0.9
    assert metrics.balanced_accuracy(guesses, labels) == 0.5


@given(tied_scores, tied_scores)
def test_auroc_counts_pairs_and_half_the_ties(known, foreign):
    pairs = (np.sign(foreign[:, None] - known) + 1) / 2
    assert auroc(negatives=known, positives=foreign) == pytest.approx(pairs.mean())


def test_fpr95_is_the_share_of_outliers_that_pass_with_95_percent_of_known_images():
    assert fpr95(negatives=np.arange(1.0, 101), positives=np.array([0, 95, 95.5, 200])) == 0.5

import numpy as np
import pytest
from scipy import stats

from demur.evaluation import intervals
from demur.scores.ranking import auroc

TRIALS = 300


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("right", [0, 37, 50])
def test_without_groups_accuracy_has_the_exact_interval(right):
    found = intervals.mean_recall(np.arange(50) < right, np.zeros(50, int), np.arange(50))
    exact = stats.binomtest(right, 50).proportion_ci()
    assert (found.value, found.low, found.high) == pytest.approx((right / 50, *exact))


@pytest.mark.parametrize("right", [37, 50])
def test_copies_of_an_image_in_its_group_do_not_narrow_the_interval(right):
    labels, groups = np.arange(50) % 2, np.arange(50)
    once = intervals.mean_recall(groups < right, labels, groups)
    fivefold = intervals.mean_recall(*(np.repeat(a, 5) for a in (groups < right, labels, groups)))
    assert (fivefold.low, fivefold.high) == pytest.approx((once.low, once.high), abs=1e-3)


def test_balanced_accuracy_is_covered_with_rare_classes_and_only_if_groups_are_heeded():
    rng, recalls = np.random.default_rng(0), np.array([0.95, 0.7, 0.5, 0.8])
    groups = np.repeat(np.arange(300), 4)
    labels = np.repeat([0, 1, 2, 3], [230, 40, 18, 12])[groups]
    heeded, ignored = [], []
    for _ in range(TRIALS):
        luck = np.where(rng.random(1200) < 0.8, rng.random(300)[groups], rng.random(1200))
        right = luck < recalls[labels]
        heeded.append(covers(intervals.mean_recall(right, labels, groups), recalls.mean()))
        ignored.append(
            covers(intervals.mean_recall(right, labels, np.arange(1200)), recalls.mean())
        )
    assert np.mean(heeded) >= 0.92
    assert np.mean(ignored) < 0.88


def test_auroc_is_covered_and_only_if_groups_are_heeded():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(200), 4)
    positive, truth = groups < 40, stats.norm.cdf(1.8 / np.sqrt(2))
    heeded, ignored = [], []
    for _ in range(TRIALS):
        scores = 1.8 * positive + 0.96 * rng.normal(size=200)[groups] + 0.28 * rng.normal(size=800)
        heeded.append(covers(intervals.auroc(scores, positive, groups), truth))
        ignored.append(covers(intervals.auroc(scores, positive, np.arange(800)), truth))
    assert np.mean(heeded) >= 0.92
    assert np.mean(ignored) < 0.85


def test_auroc_counts_a_tie_as_half_and_needs_both_kinds():
    scores, positive = np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True])
    found = intervals.auroc(scores, positive, np.arange(4))
    assert found.value == auroc(negatives=scores[:2], positives=scores[2:]) == 0.875
    assert intervals.auroc(scores, np.ones(4, bool), np.arange(4)) is None

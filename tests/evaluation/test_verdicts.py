"""Simulations of the rules that decide a signature."""

import numpy as np
import pytest
from scipy.stats import binom

from demur.evaluation.intervals import share_and_trials
from demur.evaluation.results import Rate
from demur.evaluation.verdicts import more_to_settle, weigh
from demur.policy.units import one_per_group
from demur.schema.manifest import BoundCount

CALIBRATED = BoundCount(level=0.01, failures=12, units=2000)


def signed(rate, units):
    counts = [each for each in range(units // 50) if not more_to_settle(each, units, CALIBRATED)]
    return binom.pmf(counts, units, rate).sum()


@pytest.mark.parametrize("units", [100, 300, 1000, 1500, 1600, 5000])
def test_a_rate_well_over_the_limit_is_seldom_signed_at_any_size(units):
    assert signed(0.0155, units) <= 0.05


def test_a_sound_model_is_usually_signed_with_the_units_asked_for():
    more = more_to_settle(1, 150, CALIBRATED)
    assert more < 1500
    assert signed(0.006, 150 + more) > 0.5


def site(rng, rate, *, patients=10, images=15, one_image=False):
    """Patients differ: some have no errors, and some many."""
    groups = np.repeat(np.arange(patients), images)
    wrong = rng.random(len(groups)) < rng.beta(8 * rate, 8 * (1 - rate), patients)[groups]
    weights = one_per_group(groups, seed=0) if one_image else np.full(len(groups), 1 / images)
    share, trials = share_and_trials(wrong, weights, groups)
    counts = {"count": int(wrong[weights > 0].sum()), "share": share}
    return Rate.model_construct(**counts, group_share=share, trials=trials)


def test_a_bad_site_of_ten_patients_is_seen_where_one_image_of_each_would_miss_it():
    rng = np.random.default_rng(0)

    def missed(**options):
        return np.mean([not weigh(site(rng, 0.13, **options), 0.01, among=12) for _ in range(500)])

    assert missed() <= 0.05
    assert missed(one_image=True) > 0.3


@pytest.mark.parametrize(
    "size", [{}, {"patients": 150, "images": 1}, {"patients": 3, "images": 40}]
)
def test_twelve_sites_that_are_all_at_the_limit_seldom_stop_a_signature(size):
    rng = np.random.default_rng(0)
    weights = [
        [weigh(site(rng, 0.01, **size), 0.01, among=12) for _ in range(12)] for _ in range(300)
    ]
    assert np.mean(["stop" in each for each in weights]) <= 0.05

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import betabinom

import demur
from demur.policy.conformal import p_values
from demur.policy.drift import ALERT, LOW_P_VALUE, ONE_LOOK, WINDOW, drift_limit
from support import tracks


def own_p_values(size):
    return p_values(np.arange(size), sorted_reference=np.arange(size))


@pytest.mark.parametrize("size", [19, 199, 2000])
def test_the_limit_is_the_beta_binomial_quantile(size):
    low = (size + 1) // 20
    expected = betabinom.ppf(0.999, WINDOW, low, size + 1 - low) / WINDOW
    assert drift_limit(own_p_values(size)) == expected


def test_familiar_traffic_rarely_passes_the_limit_and_shifted_traffic_does():
    rng = np.random.default_rng(0)
    limit = drift_limit(own_p_values(300))

    def alarms(shift, trials):
        count = 0
        for _ in range(trials):
            reference = np.sort(rng.normal(size=300))
            p = p_values(rng.normal(shift, size=WINDOW), sorted_reference=reference)
            count += np.mean(p <= LOW_P_VALUE) > limit
        return count

    assert alarms(0, 3000) <= 9
    assert alarms(1, 100) >= 99


def share_of_weeks_with_an_alert(limit, *, frames):
    """50 answers a minute, in groups that are low together; ten minutes' share, held for five."""
    rng, units = np.random.default_rng(0), 50 // frames
    true_shares = rng.beta(100, 1901, (300, 1))  # of a new calibration set of 2,000 each week
    totals = rng.binomial(units, true_shares, (300, 7 * 24 * 60)).cumsum(axis=1)
    over = (totals[:, 10:] - totals[:, :-10]) / (10 * units) > limit
    return sliding_window_view(over, 6, axis=1).all(axis=2).any(axis=1).mean()


@pytest.mark.parametrize(
    ("frames", "naive"), [(1, {"chance": ONE_LOOK}), (10, {"chance": ALERT, "group_size": 1})]
)
def test_the_alert_is_false_in_few_weeks_though_it_never_stops_looking(frames, naive):
    limit = drift_limit(own_p_values(2000), group_size=frames, chance=ALERT)
    assert share_of_weeks_with_an_alert(limit, frames=frames) <= 0.01
    too_low = drift_limit(own_p_values(2000), **naive)
    assert share_of_weeks_with_an_alert(too_low, frames=frames) > 0.05


def test_a_bundle_knows_the_size_of_its_groups(series_bundle):
    expected = drift_limit(own_p_values(400), group_size=tracks.FRAMES)
    assert demur.load(series_bundle)._task.drift_limit() == expected


@pytest.mark.parametrize("own", [[0.01], [0.01, 0.5]])
def test_a_stratum_with_next_to_no_calibration_images_has_no_false_alerts(own):
    assert 0.99 < drift_limit(np.array(own), chance=ALERT) <= 1

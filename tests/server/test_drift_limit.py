import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import betabinom

import demur
from demur.policy.conformal import p_values
from demur.policy.drift import ALERT, LOW_P_VALUE, ONE_LOOK, WINDOW, class_limits, drift_limit
from support import sites, tracks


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


MIX = np.array([0.6, 0.25, 0.1, 0.04, 0.01])


def groups(rng, count, longest, mix=MIX):
    """Each group's guess and size. The groups of the third class are the largest."""
    guesses = rng.choice(len(mix), count, p=mix)
    return guesses, rng.integers(1, 1 + np.where(guesses == 2, longest, max(longest // 4, 1)))


def share_of_alarms(*, images, longest, calibrated=400, mix=MIX, knows="sizes"):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(150):
        guesses, sizes = groups(rng, calibrated, longest)
        mean = 1 if knows == "nothing" else sizes @ sizes / sizes.sum()
        known = sizes if knows == "sizes" else np.ones(calibrated)
        low, high = np.transpose(class_limits(guesses, known, len(MIX), group_size=mean))
        for _ in range(4):
            traffic = np.repeat(*groups(rng, images, longest, mix))[:images]
            shares = np.bincount(traffic, minlength=len(MIX)) / images
            alarms.append(((shares < low) | (shares > high)).any())
    return np.mean(alarms)


@pytest.mark.parametrize("images", [WINDOW, 20_000])
@pytest.mark.parametrize(
    "world",
    [
        {"longest": 1},
        {"longest": 1, "calibrated": 30},
        {"longest": 12},
        {"longest": 12, "knows": "the mean size"},
    ],
    ids=str,
)
def test_an_honest_class_mix_is_quiet(images, world):
    assert share_of_alarms(images=images, **world) <= 0.005


def test_limits_that_ignore_groups_raise_false_alarms():
    assert share_of_alarms(images=WINDOW, longest=12, knows="nothing") > 0.5


@pytest.mark.parametrize(
    ("longest", "mix"), [(1, [0.35, 0.5, 0.1, 0.04, 0.01]), (12, [0.1, 0.85, 0.02, 0.02, 0.01])]
)
def test_a_new_class_mix_is_seen_though_the_p_values_are_as_before(longest, mix):
    assert share_of_alarms(images=WINDOW, longest=longest, mix=mix) >= 0.95
    low = np.random.default_rng(0).binomial(WINDOW, LOW_P_VALUE, 600) / WINDOW
    assert np.mean(low > drift_limit(own_p_values(400))) < 0.05


def test_a_bundle_expects_the_class_mix_of_its_images_and_not_of_its_groups(tiny_bundle, tmp_path):
    listed = [row for place in range(30) for row in sites.rows(4, "red", group=f"r{place}")]
    listed += [row | {"group": f"g{place}"} for place, row in enumerate(sites.rows(30, "green"))]
    table = sites.write_table(tmp_path, listed)
    made = demur.calibrate(tiny_bundle, table, out=tmp_path / "m", risk=0.1, critical=[])
    assert demur.load(made.folder)._task.class_mix()["red"][0] == pytest.approx(0.8)

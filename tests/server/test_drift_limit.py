import numpy as np
import pytest
from scipy.stats import betabinom

from demur.policy.conformal import p_values
from demur.policy.drift import LOW_P_VALUE, WINDOW, drift_limit


@pytest.mark.parametrize(("size", "window"), [(19, 500), (199, 500), (2000, 500), (2000, 5000)])
def test_the_limit_is_the_beta_binomial_quantile(size, window):
    low = (size + 1) // 20
    expected = betabinom.ppf(0.999, window, low, size + 1 - low) / window
    assert drift_limit(calibration_size=size, window=window) == expected


def test_familiar_traffic_rarely_passes_the_limit_and_shifted_traffic_does():
    rng = np.random.default_rng(0)
    limit = drift_limit(calibration_size=300)

    def alarms(shift, trials):
        count = 0
        for _ in range(trials):
            reference = np.sort(rng.normal(size=300))
            p = p_values(rng.normal(shift, size=WINDOW), sorted_reference=reference)
            count += np.mean(p <= LOW_P_VALUE) > limit
        return count

    assert alarms(0, 3000) <= 9
    assert alarms(1, 100) >= 99


def test_too_few_reference_scores_give_a_limit_of_zero():
    assert drift_limit(calibration_size=18) == 0

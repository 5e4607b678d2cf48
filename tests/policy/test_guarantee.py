"""The guarantee, by simulation in worlds whose true risks have a formula.

Each test of validity has a twin that breaks one rule, to show that the check can fail.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from demur.policy.labels import candidate_thresholds, tallies
from demur.policy.units import one_per_group, share_of_group
from demur.schema.manifest import Policy
from support import worlds

pytestmark = pytest.mark.slow

TRIALS = 200
# A procedure that fails exactly 5% of the time exceeds this in under 1% of runs.
MOST_FAILURES_BY_CHANCE = 18


@pytest.fixture(autouse=True)
def _only_the_risk_asked(monkeypatch):
    monkeypatch.setattr("demur.policy.labels.STANDARD_RISKS", ())


@dataclass
class World:
    """Scores are uniform, and an image with score s is wrong with chance `worst (1 - s)^power`.

    The frames of a group share their score and their outcome.
    """

    worst: float
    power: float
    frames: int = 1

    def risk(self, threshold):
        return self.worst * (1 - threshold) ** self.power / (self.power + 1)

    def critical_risk(self, threshold):
        return self.risk(threshold) * (1 - threshold)

    def draw(self, groups, rng):
        score, labels = rng.random(groups), (rng.random(groups) < 0.3).astype(np.intp)
        wrong = rng.random(groups) < self.worst * (1 - score) ** self.power
        group = np.arange(groups).repeat(self.frames)
        return (labels ^ wrong)[group], score[group], labels[group], group


def simulate(world, *, units, trials=TRIALS, by_group=True):
    """Yield the calibration and tune units of each trial."""
    rng, policy = np.random.default_rng(0), Policy(critical=("critical",))
    for trial in range(trials):
        if trial % 10 == 0:
            *drawn, groups = world.draw(units * 3 // 5, rng)
            candidates = candidate_thresholds(drawn[1])
            weights = share_of_group(groups) if by_group else None
            tune = worlds.images(policy, *drawn, weights=weights, candidates=candidates)
        *drawn, groups = world.draw(units, rng)
        found = worlds.images(policy, *drawn, candidates=candidates)
        yield found.take(one_per_group(groups, seed=trial) > 0) if by_group else found, tune


def thresholds(runs, *, risk, critical_risk=None):
    """The certified threshold of each trial; 1, which accepts nothing, where there is none."""
    policy = Policy(risk=risk, critical=("critical",), critical_risk=critical_risk)
    claims = (worlds.certified("label", policy, *each) for each in runs)
    return np.nan_to_num([worlds.cuts(each, "accept_from")[0] for each in claims], nan=1)


def outcome(broken, found):
    """The shares of trials that break the claim and of images accepted. `pytest -rP` shows them."""
    violations, accepted = np.mean(broken), np.mean(1 - found)
    print(f"{violations:.1%} of {len(found)} trials violate; {accepted:.0%} of images accepted")
    return violations, accepted


GOOD = World(worst=0.25, power=9)  # 2.5% errors; 1% at a coverage of 90%
WEAK = World(worst=0.8, power=9)  # 8% errors; 5% of errors, or of misses, at a coverage of 95%
FILMED = replace(WEAK, frames=10)


@pytest.fixture(scope="module")
def good_runs():
    return list(simulate(GOOD, units=2000))


@pytest.fixture(scope="module")
def weak_runs():
    return list(simulate(WEAK, units=1000))


def test_risk_holds_and_most_images_are_accepted(good_runs):
    found = thresholds(good_runs, risk=0.01)
    violations, accepted = outcome(GOOD.risk(found) > 0.01, found)
    assert violations <= 0.05
    assert accepted > 0.8


def test_trusting_the_observed_error_rate_breaks_it(good_runs):
    found = []
    for units, _ in good_runs:
        counts = tallies(units, ["errors"])["errors"]
        looks_fine = counts.failures <= 0.01 * counts.among
        found.append(units.candidates[np.flatnonzero(looks_fine)[-1]])
    found = np.array(found)
    assert outcome(GOOD.risk(found) > 0.01, found)[0] > 0.25


def test_a_model_just_short_of_the_risk_everywhere_is_rarely_certified():
    found = thresholds(simulate(World(worst=0.0501, power=0), units=1000), risk=0.05)
    assert outcome(found < 1, found)[0] <= MOST_FAILURES_BY_CHANCE / TRIALS


def test_risk_holds_by_group():
    found = thresholds(simulate(FILMED, units=300), risk=0.05)
    violations, accepted = outcome(FILMED.risk(found) > 0.05, found)
    assert violations <= 0.05
    assert accepted > 0.7


def test_counting_frames_as_independent_breaks_it():
    found = thresholds(simulate(FILMED, units=300, trials=100, by_group=False), risk=0.05)
    assert outcome(FILMED.risk(found) > 0.05, found)[0] > 0.1


def test_both_bounds_hold_together(weak_runs):
    found = thresholds(weak_runs, risk=0.07, critical_risk=0.05)
    broken = (WEAK.risk(found) > 0.07) | (WEAK.critical_risk(found) > 0.05)
    violations, accepted = outcome(broken, found)
    assert violations <= 0.05
    assert accepted > 0.8


def test_the_error_bound_alone_does_not_protect_critical_images(weak_runs):
    found = thresholds(weak_runs[:50], risk=0.07)
    assert outcome(WEAK.critical_risk(found) > 0.05, found)[0] > 0.25

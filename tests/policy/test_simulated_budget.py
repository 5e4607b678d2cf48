"""How the chance of error is spent: gates, two cuts, nested risks, and a sample that grows.

Each world is a large population, so a rule's true rates are counted and not estimated. Each test
is also given a procedure that must fail it. `pytest -rP` shows the figures.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, softmax

from demur.claims.binomial import ONE_SAMPLE, AnyTimeTest, BinomialTest
from demur.policy import labels as label_rule
from demur.policy import rules, strata
from demur.policy.gates import critical_gate, familiar_gate
from demur.policy.labels import candidate_thresholds
from demur.policy.scored import ScoreTable
from demur.policy.two_cuts import TwoCuts
from demur.policy.units import Setting, Units
from demur.schema.manifest import Claim, Gates, Policy
from demur.scores.combine import Evidence
from support import worlds
from support.worlds import judge

pytestmark = pytest.mark.slow
CLASSES, EVERYONE = ("common", "rare", "critical"), 100_000
PLAIN = Policy(risk=0.05)
SCREENING = Policy(risk=0.1, critical=("critical",), critical_risk=0.05)


@pytest.fixture
def one_risk(monkeypatch):
    monkeypatch.setattr(label_rule, "STANDARD_RISKS", ())


@cache
def population():
    """A calibrated model of a hard task, where a critical image often looks like a common one."""
    rng = np.random.default_rng(0)
    probabilities = softmax(rng.normal([3, -1.5, -1.5], [2, 4, 3], (EVERYONE, 3)), axis=1)
    labels = (rng.random((EVERYONE, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    ood, unfamiliar = rng.random((2, EVERYONE))
    guess, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
    evidence = Evidence(guess, top, ood, unfamiliar, deferral=probabilities[:, 2])
    return ScoreTable(evidence, labels, np.ones(EVERYONE))


def settled(policy, rng, *, units=1400, tuned_on=290, new_gates=True):
    """Tune, and settle the gates, as a job does. Return the setting and the rule for labels."""
    table, tune = (population().as_units(rng.integers(EVERYONE, size=n)) for n in (units, tuned_on))
    found, gate = tune.evidence, None
    if policy.critical:
        missed = found.deferral[(tune.labels == 2) & (found.guess != 2)]
        gate = critical_gate(missed, critical_count=sum(tune.labels == 2), critical_risk=0.05)
    gates = Gates(
        ood=familiar_gate(found.ood), quality=familiar_gate(found.unfamiliar), critical=gate
    )
    setting = Setting(CLASSES, policy, gates, candidate_thresholds(found.selection)[1::3])
    gates, (rule,) = rules.image_rules(
        setting, table, tune, "image", ONE_SAMPLE, new_gates=new_gates
    )
    return replace(setting, gates=gates), rule


def calibrated(policy, rng, **sizes):
    setting, rule = settled(policy, rng, **sizes)
    return setting, [each for each in strata.certify(rule, ONE_SAMPLE) if isinstance(each, Claim)]


def truth(setting, claims):
    """The true shares of errors, of critical misses, answered and gated."""
    everyone = Units.of_images(population(), setting, "image")
    sure = everyone.sureness[:, 0] >= (claims[0].cuts["accept_from"] if claims else np.inf)
    guess, labels = population().evidence.guess, population().labels
    errors = np.sum(sure & (guess != labels)) / max(sure.sum(), 1)
    return errors, np.mean((sure & (guess != 2))[labels == 2]), sure.mean(), 1 - everyone.clearable


@pytest.mark.parametrize("on_calibration", [True, False], ids=["on calibration", "on tune"])
def test_the_gates_stop_about_two_percent_and_the_risk_holds(one_risk, on_calibration):
    rng = np.random.default_rng(0)
    found = [truth(*calibrated(PLAIN, rng, new_gates=on_calibration)) for _ in range(150)]
    violated = np.mean([errors > 0.05 for errors, *_ in found])
    stopped = np.array([gated.mean() for *_, gated in found])
    astray = np.mean((stopped < 0.01) | (stopped > 0.03))
    print(f"{violated:.1%} violate; gates stop {stopped.min():.1%} to {stopped.max():.1%}")
    print(f"{astray:.1%} of trials stop under 1% or over 3%")
    assert violated <= 0.05
    assert astray <= 0.05 if on_calibration else astray > 0.1


@pytest.mark.parametrize("procedure", ["two cuts", "one cut", "observed misses"])
def test_two_cuts_hold_both_bounds_and_answer_more(one_risk, procedure, monkeypatch):
    monkeypatch.setattr(rules, "pays", lambda *_: procedure != "one cut")
    if procedure == "observed misses":
        monkeypatch.setattr(BinomialTest, "shared", lambda test, ways: BinomialTest(1 / ways))
    rng = np.random.default_rng(0)
    errors, misses, answered = np.transpose(
        [truth(*calibrated(SCREENING, rng))[:3] for _ in range(100)]
    )
    violated = np.mean((errors > 0.1) | (misses > 0.05))
    print(f"{violated:.1%} of 100 trials violate; {answered.mean():.0%} of cases answered")
    assert violated > 0.1 if procedure == "observed misses" else violated <= 0.05
    assert (answered.mean() > 0.55) == (procedure != "one cut")


@pytest.mark.parametrize(("risk", "two_cuts"), [(0.1, True), (0.02, False)])
def test_two_cuts_are_chosen_only_where_the_errors_can_bear_them(one_risk, risk, two_cuts):
    rng, policy = np.random.default_rng(0), SCREENING.model_copy(update={"risk": risk})
    chosen = [isinstance(settled(policy, rng)[1], TwoCuts) for _ in range(10)]
    assert chosen.count(two_cuts) >= 7


def test_a_failure_under_two_cuts_says_why_it_differs_from_the_dry_run(monkeypatch):
    monkeypatch.setattr(rules, "pays", lambda *_: True)
    labels = settled(SCREENING, np.random.default_rng(0))[1]
    attempts = [*labels.search(None, labels.share_of_each(BinomialTest()))]
    assert {(each.cuts is None, "--dry-run" in each.shortfall) for each in attempts} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize("starts", ["together", "each on its own"])
def test_a_looser_risk_never_answers_less(starts):
    def thresholds(rng, policy=PLAIN):
        _, claims = calibrated(policy, rng, units=600, tuned_on=60, new_gates=False)
        return {each.risk: each.cuts["accept_from"] for each in claims}

    def apart(rng):
        seed, found = rng.integers(1 << 30), {}
        for risk in label_rule.STANDARD_RISKS:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(label_rule, "STANDARD_RISKS", ())
                found |= thresholds(np.random.default_rng(seed), Policy(risk=risk))
        return found

    def is_nested(found):
        cuts = [found.get(risk, np.inf) for risk in label_rule.STANDARD_RISKS]
        return cuts == sorted(cuts, reverse=True)

    rng, procedure = np.random.default_rng(0), thresholds if starts == "together" else apart
    trials = [procedure(rng) for _ in range(100)]
    broken = np.mean([not is_nested(each) for each in trials])
    print(f"{broken:.1%} not nested; 5% is certified in {np.mean([0.05 in e for e in trials]):.0%}")
    assert broken == 0 if starts == "together" else broken > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_risk_that_was_asked_for_changes_no_certificate(seed):
    strict, loose = (
        calibrated(Policy(risk=risk), np.random.default_rng(seed), units=600, tuned_on=60)[1]
        for risk in (0.01, 0.1)
    )
    assert strict == loose != []


@pytest.mark.parametrize("test", [AnyTimeTest(), ONE_SAMPLE], ids=["any time", "read once"])
def test_twelve_looks_at_a_growing_sample_are_one_chance(test):
    rng, sizes = np.random.default_rng(0), 300 * np.arange(1, 13)
    allowed = [test.most_failures(size, 0.01) for size in sizes]

    def certified(rate):
        errors = rng.binomial(300, rate, (10_000, 12)).cumsum(axis=1)
        return np.any(errors <= allowed, axis=1).mean()

    violated = certified(0.0101)
    print(f"{violated:.1%} certify a true 1.01%; {certified(0.003):.0%} a true 0.3%")
    assert violated > 0.1 if test.is_read_once else violated <= 0.05
    assert certified(0.003) > 0.95


@pytest.mark.parametrize("repeats_count", [False, True])
def test_a_stalled_camera_keeps_wrong_series_under_the_risk(one_risk, repeats_count):
    """As a share of all series: those that a stall leaves unanswered would have been right."""
    policy, tracks, frames = Policy(risk=0.02, series=6), 20_000, 6
    doubts = expit(-np.random.default_rng(1).normal(2, 2, (tracks, frames)))
    groups, labels = np.arange(tracks).repeat(frames), np.zeros(tracks * frames, int)
    moving = worlds.scored(policy, doubts.ravel(), labels, groups=groups)
    repeats = None if repeats_count else np.tile(np.arange(frames) > 0, tracks)
    stalled = doubts[:, 0].repeat(frames)
    stalled = worlds.scored(policy, stalled, labels, groups=groups, repeats=repeats)

    def trial(rng):
        drawn = (moving.take(rng.integers(tracks, size=size)) for size in (1000, 200))
        found = rules.outcomes_under(policy, stalled, worlds.certified("label", policy, *drawn))
        return np.mean(found.wrong & found.accepted) > 0.02, found.accepted.mean()

    judge(trial, trials=50, is_sound=not repeats_count, answers=0.1)

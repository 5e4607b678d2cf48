"""Triage, strata, series and `other`, by simulation in worlds whose true risks are known.

Each test is given the real procedure, which must pass it, and wrong ones, which must fail it.
`pytest -rP` shows the figures.
"""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from demur.policy import series, strata
from demur.policy.certificate import outcomes_at_thresholds, pooled_sequence
from demur.policy.triage import certify_triage
from demur.schema.manifest import Gates, Policy
from demur.scores.combine import Evidence

pytestmark = pytest.mark.slow

NO_GATES = Gates(ood=None, quality=None, critical=None)
CRITICAL = np.array([False, True])
CANDIDATES = tuple(np.linspace(0.9, 0, 10))


def judge(trial, *, trials, is_sound):
    """`trial` returns whether its claim is false, and the share of cases that it answers."""
    rng = np.random.default_rng(0)
    violated, answered = np.mean([trial(rng) for _ in range(trials)], axis=0)
    print(f"{violated:.1%} of {trials} trials violate; {answered:.0%} of cases answered")
    if is_sound:
        assert violated <= 0.05
        assert answered > 0.7
    else:
        assert violated > 0.1


def counted(guesses, scores, labels, names=None):
    steps = outcomes_at_thresholds(
        Evidence(guesses, scores), labels, candidates=CANDIDATES, gates=NO_GATES, critical=CRITICAL
    )
    return strata.StratifiedOutcomes(steps, np.ones(len(labels)), names)


def pooled(calibration, tune, policy):
    return pooled_sequence(
        calibration.pooled, tune=tune.pooled, candidates=CANDIDATES, policy=policy, unit="image"
    ).certificate()


# Triage. The logit of a critical image's score is normal around GAP, and another's around 0.
GAP, GATED = 2.8, 0.02


def order_statistics(score, labels, gated):
    policy = Policy(critical=("b",), critical_risk=0.05, false_alarm_risk=0.05)
    rule = certify_triage(
        score, labels, gated=gated, critical=CRITICAL, policy=policy, unit="image"
    )
    return rule.clear_below, rule.urgent_above


def plain_quantiles(score, labels, gated):
    return np.quantile(score[labels == 1], 0.05), np.quantile(score[labels == 0], 0.95)


@pytest.mark.parametrize("procedure", [order_statistics, plain_quantiles])
def test_both_sides_of_triage_hold_together(procedure):
    def trial(rng):
        labels = (rng.random(1000) < 0.18).astype(np.intp)
        cuts = procedure(expit(rng.normal(GAP * labels)), labels, rng.random(1000) < GATED)
        low, high = np.sort(logit(cuts))  # Between them it is unsure, whichever is the higher.
        clear, urgent = (1 - GATED) * norm.cdf([[low, low - GAP], [-high, GAP - high]])
        return max(clear[1], urgent[0]) > 0.05, (clear + urgent) @ [0.82, 0.18]

    judge(trial, trials=2000, is_sound=procedure is order_statistics)


# Strata. Scores are uniform, and at score s a site errs with chance `floor + worst (1 - s)^3`.
SITES = tuple("abcdefgh")
BY_SITE = Policy(risk=0.05, critical_risk=0.05, strata="site", stratum_names=SITES)
WORLDS = {
    "one_poor_site": (np.zeros(8), np.array([0.05] * 7 + [0.6])),
    "all_just_short": (np.full(8, 0.0501), np.zeros(8)),
}


def draw_sites(floor, worst, count, rng):
    site, score = rng.integers(8, size=count), rng.random(count)
    labels = (rng.random(count) < 0.3).astype(np.intp)
    wrong = rng.random(count) < floor[site] + worst[site] * (1 - score) ** 3
    return counted(labels ^ wrong, score, labels, [SITES[each] for each in site])


def shared_delta(calibration, tune):
    tests = strata.stratum_sequences(
        calibration, tune=tune, candidates=CANDIDATES, policy=BY_SITE, unit="image"
    )
    return strata.certify_strata(calibration, tests)


def one_threshold(calibration, tune):
    return pooled(calibration, tune, BY_SITE)


def site_trial(procedure, floor, worst):
    def trial(rng):
        found = procedure(draw_sites(floor, worst, 4000, rng), tune)
        answered = 1 - np.nan_to_num(strata.thresholds(found, SITES), nan=1)
        risks = floor + worst * answered**3 / 4
        misses = np.mean(risks * answered)
        return any(risks[answered > 0] > 0.05) or misses > 0.05, answered.mean()

    tune = draw_sites(floor, worst, 2400, np.random.default_rng(1))
    return trial


@pytest.mark.parametrize("procedure", [shared_delta, one_threshold])
def test_the_risk_holds_at_every_site(procedure):
    trial = site_trial(procedure, *WORLDS["one_poor_site"])
    judge(trial, trials=200, is_sound=procedure is shared_delta)


@pytest.mark.parametrize("is_shared", [True, False])
def test_many_strata_do_not_get_many_chances(is_shared, monkeypatch):
    if not is_shared:
        monkeypatch.setattr(strata, "stratum_delta", lambda _: 0.05)
    trial, rng = site_trial(shared_delta, *WORLDS["all_just_short"]), np.random.default_rng(0)
    violated = np.mean([trial(rng)[0] for _ in range(200)])
    print(f"{violated:.1%} of 200 trials pass a stratum")
    assert violated <= 0.05 if is_shared else violated > 0.1


# Series. The frames of a track share its difficulty, and each adds noise of its own.
TRACKS, FRAMES = 20_000, 10
FOR_SERIES = Policy(risk=0.02, series=FRAMES)


@cache
def population():
    """Each frame's probability of the true class, which is the first, and the tracks replayed."""
    rng, labels = np.random.default_rng(1), np.zeros(TRACKS * FRAMES, np.intp)
    tracks = expit(rng.normal(2.5, 1.2, (TRACKS, 1)) + rng.normal(0, 1.5, (TRACKS, FRAMES)))
    probabilities = np.stack([tracks.ravel(), 1 - tracks.ravel()], 1)
    groups = np.arange(TRACKS).repeat(FRAMES).tolist()
    return tracks, series.replay(probabilities, labels > 0, labels, groups, cap=FRAMES)


def whole_rule(*drawn):
    everyone = population()[1]
    table, tune = (series.SeriesTable(*(each[rows] for each in everyone)) for rows in drawn)
    test = series.series_sequence(table, tune=tune, critical=CRITICAL, policy=FOR_SERIES)
    found = series.certify_series(table, test)
    guesses, answered, _ = everyone.stop(found.threshold if found else np.inf)
    return guesses > 0, answered


def first_accepted_frame(*drawn):
    tracks = population()[0]
    wrong, scores = (tracks < 0.5).astype(np.intp), abs(2 * tracks - 1)
    frames = (counted(wrong[rows, 0], scores[rows, 0], np.zeros_like(rows)) for rows in drawn)
    found = pooled(*frames, FOR_SERIES)
    sure = scores >= (found.threshold if found else np.inf)
    return wrong[np.arange(TRACKS), sure.argmax(axis=1)], sure.any(axis=1)


@pytest.mark.parametrize("procedure", [whole_rule, first_accepted_frame])
def test_the_risk_holds_for_a_whole_series(procedure):
    def trial(rng):
        wrong, answered = procedure(*(rng.integers(TRACKS, size=size) for size in (1000, 200)))
        return wrong[answered].sum() > 0.02 * answered.sum(), answered.mean()

    judge(trial, trials=200, is_sound=procedure is whole_rule)


def test_a_few_tune_series_seldom_cost_the_certificate(monkeypatch):
    def share_certified():
        rng = np.random.default_rng(0)
        draws = ((rng.integers(TRACKS, size=size) for size in (420, 50)) for _ in range(50))
        return np.mean([whole_rule(*each)[1].any() for each in draws])

    assert share_certified() >= 0.9
    monkeypatch.setattr(series, "SMALL_TUNE_SLACK", 0)
    assert share_certified() < 0.8


# Other. An image with score s is of no class with chance 0.4 (1 - s)^3, and otherwise right.
@pytest.mark.parametrize("is_kept", [True, False])
def test_the_risk_holds_with_images_of_no_class(is_kept):
    def draw(count, rng):
        score = rng.random(count)
        labels = 2 * (rng.random(count) < 0.4 * (1 - score) ** 3)
        kept = (labels < 2) | is_kept
        return counted(np.zeros_like(labels)[kept], score[kept], labels[kept])

    def trial(rng):
        found = pooled(draw(2000, rng), draw(600, rng), Policy(risk=0.07))
        answered = 1 - found.threshold if found else 0
        return 0.1 * answered**3 > 0.07, answered

    judge(trial, trials=200, is_sound=is_kept)

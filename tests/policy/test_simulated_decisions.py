"""Triage, strata, series and `other`, by simulation in worlds whose true risks are known.

Each test is given the real procedure, which must pass it, and wrong ones, which must fail it.
`pytest -rP` shows the figures.
"""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from demur.policy import labels as label_rule
from demur.policy.rule import Rule
from demur.policy.rules import outcomes_under
from demur.schema.manifest import Policy
from support import worlds
from support.worlds import certified, cuts, judge

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _only_the_risk_asked(monkeypatch):
    monkeypatch.setattr(label_rule, "STANDARD_RISKS", ())


# Triage. The logit of a critical image's score is normal around GAP, and another's around 0.
GAP, GATED = 2.8, 0.02


TRIAGE = Policy(critical=("critical",), critical_risk=0.05, false_alarm_risk=0.05)


def both_cuts(claims, sites=("",)):
    return np.array([cuts(claims, name, sites) for name in ("clear_below", "urgent_above")])


def order_statistics(score, labels, gated):
    units = worlds.scored(TRIAGE, score, labels, gated=gated)
    return both_cuts(certified("triage", TRIAGE, units))[:, 0]


def plain_quantiles(score, labels, gated):
    return np.quantile(score[labels == 1], 0.05), np.quantile(score[labels == 0], 0.95)


@pytest.mark.parametrize("procedure", [order_statistics, plain_quantiles])
def test_both_sides_of_triage_hold_together(procedure):
    def trial(rng):
        labels = (rng.random(1000) < 0.18).astype(np.intp)
        found = procedure(expit(rng.normal(GAP * labels)), labels, rng.random(1000) < GATED)
        low, high = np.sort(logit(found))  # Between them it is unsure, whichever is the higher.
        clear, urgent = (1 - GATED) * norm.cdf([[low, low - GAP], [-high, GAP - high]])
        return max(clear[1], urgent[0]) > 0.05, (clear + urgent) @ [0.82, 0.18]

    judge(trial, trials=2000, is_sound=procedure is order_statistics)


# Triage by site. One site of four scores its critical images lower, and the others too.
CLINICS, SHIFTS = tuple("abcd"), np.array([0, 0, 0, -1.5])
BY_CLINIC = TRIAGE.model_copy(update={"strata": "site", "stratum_names": CLINICS})


@pytest.mark.parametrize("procedure", ["by site", "pooled", "delta not shared"])
def test_triage_holds_at_every_site(procedure, monkeypatch):
    policy = TRIAGE if procedure == "pooled" else BY_CLINIC
    if procedure == "delta not shared":
        monkeypatch.setattr(Rule, "share_of_each", lambda _, test: test)

    def trial(rng):
        labels, site = (rng.random(4000) < 0.3).astype(np.intp), rng.integers(4, size=4000)
        score = expit(rng.normal(GAP * labels + SHIFTS[site]))
        units = worlds.scored(policy, score, labels, sites=np.array(CLINICS)[site])
        found = both_cuts(certified("triage", policy, units), CLINICS)
        low, high = np.sort(logit(found), axis=0) - SHIFTS
        clear, urgent = norm.cdf([[low, low - GAP], [-high, GAP - high]])
        return max(*clear[1], *urgent[0]) > 0.05, (clear + urgent).mean(axis=1) @ [0.7, 0.3]

    judge(trial, trials=500, is_sound=procedure == "by site")


# Triage of a patient's two eyes. One eye of a critical patient is critical, and the other is not.
FOR_PATIENTS = TRIAGE.model_copy(update={"series": 2})


@pytest.mark.parametrize("procedure", ["as a series", "by the cuts of single images"])
def test_triage_holds_for_a_patient(procedure):
    def trial(rng):
        labels = np.stack([rng.random(800) < 0.3, np.zeros(800)], axis=1).astype(np.intp).ravel()
        groups = np.arange(800).repeat(2) if procedure == "as a series" else None
        units = worlds.scored(FOR_PATIENTS, expit(rng.normal(3.5 * labels)), labels, groups=groups)
        low, high = np.sort(logit(both_cuts(certified("triage", FOR_PATIENTS, units))[:, 0]))
        clear, calm = (norm.cdf(cut) * norm.cdf([cut, cut - 3.5]) for cut in (low, high))
        return max(clear[1], 1 - calm[0]) > 0.05, (clear + 1 - calm) @ [0.7, 0.3]

    judge(trial, trials=2000, is_sound=procedure == "as a series")


# Strata. Scores are uniform, and at score s a site errs with chance `floor + worst (1 - s)^3`.
SITES = tuple("abcdefgh")
POOLED = Policy(risk=0.05, critical=("critical",), critical_risk=0.05)
BY_SITE = POOLED.model_copy(update={"strata": "site", "stratum_names": SITES})
WORLDS = {
    "one_poor_site": (np.zeros(8), np.array([0.05] * 7 + [0.6])),
    "all_just_short": (np.full(8, 0.0501), np.zeros(8)),
}


def site_trial(policy, floor, worst):
    def draw(count, rng):
        site, score = rng.integers(8, size=count), rng.random(count)
        labels = (rng.random(count) < 0.3).astype(np.intp)
        wrong = rng.random(count) < floor[site] + worst[site] * (1 - score) ** 3
        return worlds.images(policy, labels ^ wrong, score, labels, sites=np.array(SITES)[site])

    def trial(rng):
        found = certified("label", policy, draw(4000, rng), tune)
        answered = 1 - np.nan_to_num(cuts(found, "accept_from", SITES), nan=1)
        risks = floor + worst * answered**3 / 4
        misses = np.mean(risks * answered)
        return any(risks[answered > 0] > 0.05) or misses > 0.05, answered.mean()

    tune = draw(2400, np.random.default_rng(1))
    return trial


@pytest.mark.parametrize("policy", [BY_SITE, POOLED], ids=["by site", "one threshold"])
def test_the_risk_holds_at_every_site(policy):
    judge(site_trial(policy, *WORLDS["one_poor_site"]), trials=200, is_sound=policy is BY_SITE)


@pytest.mark.parametrize("is_shared", [True, False])
def test_many_strata_do_not_get_many_chances(is_shared, monkeypatch):
    if not is_shared:
        monkeypatch.setattr(Rule, "share_of_each", lambda _, test: test)
    trial, rng = site_trial(BY_SITE, *WORLDS["all_just_short"]), np.random.default_rng(0)
    violated = np.mean([trial(rng)[0] for _ in range(200)])
    print(f"{violated:.1%} of 200 trials pass a stratum")
    assert violated <= 0.05 if is_shared else violated > 0.1


# Series. The frames of a track share its difficulty, and each adds noise of its own.
TRACKS, FRAMES = 20_000, 10
FOR_SERIES = Policy(risk=0.02, series=FRAMES)


@cache
def population(poor_by=0.0):
    """Each frame's chance of the wrong class, and the tracks replayed. Site d can be poorer."""
    rng, site = np.random.default_rng(1), np.arange(TRACKS) % 4
    ease = rng.normal(2.5 - poor_by * (site == 3), 1.2)[:, None]
    tracks = expit(-ease - rng.normal(0, 1.5, (TRACKS, FRAMES)))
    more = {"groups": np.arange(TRACKS), "sites": np.array(CLINICS)[site]}
    more = {name: each.repeat(FRAMES) for name, each in more.items()}
    return tracks, worlds.scored(FOR_SERIES, tracks.ravel(), np.zeros(tracks.size, int), **more)


def whole_rule(*drawn, policy=FOR_SERIES, poor_by=0.0):
    everyone = population(poor_by)[1]
    found = outcomes_under(policy, everyone, certified("label", policy, *map(everyone.take, drawn)))
    return found.wrong, found.accepted


def first_accepted_frame(*drawn):
    tracks = population()[0]
    wrong, scores = (tracks > 0.5).astype(np.intp), abs(2 * tracks - 1)
    frames = (worlds.images(FOR_SERIES, wrong[r, 0], scores[r, 0], np.zeros_like(r)) for r in drawn)
    sure = scores >= cuts(certified("label", FOR_SERIES, *frames), "accept_from")
    return wrong[np.arange(TRACKS), sure.argmax(axis=1)], sure.any(axis=1)


@pytest.mark.parametrize("procedure", [whole_rule, first_accepted_frame])
def test_the_risk_holds_for_a_whole_series(procedure):
    def trial(rng):
        wrong, answered = procedure(*(rng.integers(TRACKS, size=size) for size in (1000, 200)))
        return wrong[answered].sum() > 0.02 * answered.sum(), answered.mean()

    judge(trial, trials=200, is_sound=procedure is whole_rule)


@pytest.mark.parametrize("by_site", [True, False])
def test_the_risk_of_series_holds_at_every_site(by_site):
    sites = {"strata": "site", "stratum_names": CLINICS} if by_site else {}
    policy = Policy(risk=0.05, series=FRAMES, **sites)

    def trial(rng):
        drawn = (rng.integers(TRACKS, size=size) for size in (2000, 400))
        wrong, answered = (e.reshape(-1, 4) for e in whole_rule(*drawn, policy=policy, poor_by=1.2))
        return any((wrong & answered).sum(0) > 0.05 * answered.sum(0)), answered.mean()

    judge(trial, trials=100, is_sound=by_site)


def test_a_few_tune_series_seldom_cost_the_certificate(monkeypatch):
    def share_certified():
        rng = np.random.default_rng(0)
        draws = ((rng.integers(TRACKS, size=size) for size in (420, 50)) for _ in range(50))
        return np.mean([whole_rule(*each)[1].any() for each in draws])

    assert share_certified() >= 0.9
    monkeypatch.setattr("demur.policy.search.SLACK", 0)
    assert share_certified() < 0.8


# Other. An image with score s is of no class with chance 0.4 (1 - s)^3, and otherwise right.
@pytest.mark.parametrize("is_kept", [True, False])
def test_the_risk_holds_with_images_of_no_class(is_kept):
    policy = Policy(risk=0.07)

    def draw(count, rng):
        score = rng.random(count)
        labels = 2 * (rng.random(count) < 0.4 * (1 - score) ** 3)
        return worlds.images(policy, np.zeros_like(labels), score, labels).take(
            (labels < 2) | is_kept
        )

    def trial(rng):
        found = certified("label", policy, draw(2000, rng), draw(600, rng))
        answered = 1 - np.nan_to_num(cuts(found, "accept_from")[0], nan=1)
        return 0.1 * answered**3 > 0.07, answered

    judge(trial, trials=200, is_sound=is_kept)

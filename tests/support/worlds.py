"""Units for the rules, made from scores alone, and the claims that they earn."""

import numpy as np

from demur.claims.binomial import ONE_SAMPLE
from demur.policy import strata
from demur.policy.rules import RULES
from demur.policy.scored import ScoreTable
from demur.policy.series import as_series
from demur.policy.units import Setting, Units
from demur.schema.manifest import Claim, Gates
from demur.scores.combine import Evidence

CLASSES = ("safe", "critical")
CANDIDATES = tuple(np.linspace(0.9, 0, 10))
GATES = Gates(ood=0.5, quality=None, critical=None)


def images(policy, guesses, scores, labels, *, sites=None, weights=None, candidates=CANDIDATES):
    weights = np.ones(len(labels)) if weights is None else weights
    sites = None if sites is None else np.array(sites, dtype=object)
    table = ScoreTable(Evidence(guesses, scores), labels, weights, sites)
    return Units.of_images(table, Setting(CLASSES, policy, GATES, candidates), "image")


def scored(
    policy,
    probabilities,
    labels,
    *,
    gated=None,
    groups=None,
    sites=None,
    classes=CLASSES,
    repeats=None,
):
    """Images with these probabilities, or with `groups` their series. A vector is of `critical`."""
    if probabilities.ndim == 1:
        probabilities = np.stack([1 - probabilities, probabilities], axis=1)
    ood = np.zeros(len(labels)) if gated is None else np.array(gated, float)
    evidence = Evidence(probabilities.argmax(axis=1), probabilities.max(axis=1), ood)
    sites = None if sites is None else np.array(sites, dtype=object)
    table = ScoreTable(
        evidence, labels, np.ones(len(labels)), sites, probabilities, groups, repeats
    )
    setting = Setting(classes, policy, GATES, CANDIDATES)
    return Units.of_images(table, setting, "image") if groups is None else as_series(table, setting)


def certified(rule, policy, units, tune=None, *, test=ONE_SAMPLE):
    """The rule's claims at the policy's own risk, by stratum."""
    found = strata.certify(RULES[rule](policy, units, tune), test)
    return {c.stratum: c for c in found if isinstance(c, Claim) and c.risk in (None, policy.risk)}


def cuts(claims, name, sites=("",)):
    """At each site. NaN where none is certified."""
    return strata.cuts_under(claims, np.array(sites, dtype=object))(name)


def judge(trial, *, trials, is_sound, answers=0.7):
    """`trial` returns whether its claim is false, and the share of cases that it answers."""
    rng = np.random.default_rng(0)
    violated, answered = np.mean([trial(rng) for _ in range(trials)], axis=0)
    print(f"{violated:.1%} of {trials} trials violate; {answered:.0%} of cases answered")
    if is_sound:
        assert violated <= 0.05
        assert answered > answers
    else:
        assert violated > 0.1

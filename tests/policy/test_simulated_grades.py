"""`--within`, by simulation in a world whose true risks are known.

The real procedure must pass, and the wrong ones must fail. `pytest -rP` shows the figures.
"""

from dataclasses import replace

import numpy as np
import pytest

from demur.policy import labels as label_rule
from demur.policy.scored import ScoreTable
from demur.policy.units import Setting, Units
from demur.schema.manifest import Policy
from demur.scores.combine import Evidence
from demur.scores.grades import MEDIAN, best_guess, probability_within
from demur.scores.numerics import softmax
from support import worlds

GRADES = ("none", "mild", "moderate", "severe", "total")
CLASSES = tuple(sorted(GRADES))
PLACES = np.array([GRADES.index(name) for name in CLASSES])
RISK, OTHER_SHARE = 0.05, 0.015


def population(rng, size=4000):
    """Each image's true chances, with `other` last, and the model's, which are too sure."""
    severity, blur = rng.uniform(-0.5, 4.5, (size, 1)), rng.uniform(0.15, 1.0, (size, 1))
    logits = -abs(PLACES - severity) / blur
    chances = np.c_[softmax(logits) * (1 - OTHER_SHARE), np.full(size, OTHER_SHARE)]
    return chances, softmax(1.5 * logits + rng.normal(0, 0.3, logits.shape))


@pytest.mark.parametrize("procedure", ["within", "deleting other", "trusting the observed rate"])
def test_the_risk_holds_within_one_grade(procedure, monkeypatch):
    monkeypatch.setattr(label_rule, "STANDARD_RISKS", ())
    policy = Policy(risk=RISK, grades=GRADES, within=1)
    scale, (chances, said) = policy.scale(CLASSES), population(np.random.default_rng(1))
    guess = best_guess(said, MEDIAN, scale)
    score = probability_within(said, guess, scale)
    is_close = abs(PLACES[guess, None] - PLACES) <= 1
    true_risk = 1 - chances[:, :-1].sum(axis=1, where=is_close)
    setting = Setting(CLASSES, policy, worlds.GATES, label_rule.candidate_thresholds(score)[::3])

    def units(rng, size):
        rows = rng.integers(len(said), size=size)
        labels = (chances[rows].cumsum(axis=1) < rng.random((size, 1))).sum(axis=1)
        table = ScoreTable(Evidence(guess[rows], score[rows]), labels, np.ones(size))
        if procedure == "deleting other":
            table = replace(table, weights=1.0 * (labels < len(CLASSES)))
        return Units.of_images(table, setting, "image")

    def trial(rng):
        calibration = units(rng, 1500)
        if procedure == "trusting the observed rate":
            errors = label_rule.tallies(calibration, ["errors"])["errors"]
            cut = min(np.compress(errors.failures <= RISK * errors.among, setting.candidates))
        else:
            claims = worlds.certified("label", policy, calibration, units(rng, 400))
            cut = worlds.cuts(claims, "accept_from")
        accepted = score >= cut
        return true_risk @ accepted > RISK * accepted.sum(), accepted.mean()

    is_sound = procedure == "within"
    worlds.judge(trial, trials=200 if is_sound else 40, is_sound=is_sound, answers=0.4)

"""The figures of ordered grades, and what the card and the report say of them."""

import numpy as np
import pytest

import demur
from demur.evaluation.grades import kappa, mean_error
from support import tiny, tracks


def textbook_kappa(joint):
    weights = np.subtract.outer(*[range(len(joint))] * 2) ** 2
    by_chance = np.outer(joint.sum(axis=1), joint.sum(axis=0)) / joint.sum()
    return 1 - np.sum(weights * joint) / np.sum(weights * by_chance)


def counted(said, truth, grades):
    return np.bincount(said * grades + truth, minlength=grades**2).reshape(grades, grades)


@pytest.mark.parametrize("seed", range(5))
def test_kappa_is_cohens_with_quadratic_weights(seed):
    said, truth = np.random.default_rng(seed).integers(4, size=(2, 30))
    found = kappa(said, truth, np.arange(30))
    assert found.value == pytest.approx(textbook_kappa(counted(said, truth, 4)))
    assert -1 <= found.low < found.value < found.high <= 1


def test_a_perfect_score_still_has_an_interval_and_one_true_grade_has_no_kappa():
    grades, groups = np.arange(20) % 4, np.arange(20)
    assert kappa(grades, grades, groups).low < 0.9
    assert mean_error(grades, grades, groups, most=3).high > 0.1
    assert kappa(grades, np.zeros(20, int), groups) is None


@pytest.mark.parametrize("copies", [1, 5])
def test_the_intervals_hold_the_truth_also_if_groups_repeat_their_images(copies):
    rng, apart = np.random.default_rng(0), abs(np.subtract.outer(range(4), range(4)))
    joint = 0.25**apart * [0.55, 0.15, 0.05, 0.25]
    joint /= joint.sum()
    truths, held = (textbook_kappa(joint), np.sum(joint * apart)), []
    for _ in range(400):
        said, truth = np.divmod(rng.choice(16, 200, p=joint.ravel()).repeat(copies), 4)
        groups = np.arange(200).repeat(copies)
        found = kappa(said, truth, groups), mean_error(said, truth, groups, most=3)
        held.append([e.low <= true <= e.high for e, true in zip(found, truths, strict=True)])
    assert all(0.92 < share < 0.99 for share in np.mean(held, axis=0))


def test_evaluate_measures_the_served_mean_grade(graded_bundle, tiny_bundle, tmp_path):
    listed = tracks.as_other(tracks.examples(200, seed=8, frames=1), every=50)
    table, report = tracks.write_table(tmp_path, listed), tmp_path / "report.html"
    found = demur.evaluate(graded_bundle, table, report=report)
    graded = [each for each in listed if each.label != "other"]
    answers = demur.load(graded_bundle).predict_many([e.image for e in graded], channels="rgb")
    said = np.array([round(each.grade.mean) for each in answers])
    truth = np.array([tiny.GRADES.index(each.label) for each in graded])
    exact = [a.best_guess == e.label for a, e in zip(answers, graded, strict=True)]
    assert found.kappa.value == pytest.approx(textbook_kappa(counted(said, truth, 3)))
    assert found.mean_grade_error.value == pytest.approx(abs(said - truth).mean())
    assert found.accuracy == found.estimates["accuracy"].value == pytest.approx(np.mean(exact))
    assert [each.name for each in found.classes] == [*tiny.GRADES, "other"]
    for page in (report.read_text(), (graded_bundle / "card.md").read_text()):
        assert "labelled more than 1 grade from the truth" in page
        assert "lowest first: green, red, blue" in page
    assert f"kappa is {found.kappa.value:.3f}" in report.read_text()
    assert demur.evaluate(tiny_bundle, table).kappa is None

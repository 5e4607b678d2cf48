"""The statistics behind docs/comparison.md, and the command that makes its table."""

import numpy as np
import pytest

from benchmarks.comparison import __main__ as command
from benchmarks.comparison import measures
from benchmarks.comparison.claims import CLAIMS
from benchmarks.comparison.features import DataSet, Images
from benchmarks.comparison.intervals import mean_over_seeds
from benchmarks.comparison.networks import train_and_score
from benchmarks.comparison.table import judge, verdict
from benchmarks.comparison.tasks import NEW_CLASSES, Task, set_up
from benchmarks.pages import read_results


def interval(rng, *, seed_spread, group_spread):
    """Five seeds on 40 groups of 5 like images. The true mean is 0."""
    groups = rng.permutation(np.arange(200) % 40)
    values = seed_spread * rng.normal(size=(5, 1)) + group_spread * rng.normal(size=40)[groups]
    return mean_over_seeds(
        lambda rows: values[:, rows["test"]].mean(axis=1), {"test": groups}, resamples=40
    )


@pytest.mark.parametrize(("seeds", "groups"), [(1, 0), (0, 1), (0.35, 1)])
def test_the_interval_holds_whether_the_luck_is_in_the_seeds_or_the_groups(seeds, groups):
    rng = np.random.default_rng(0)
    found = [interval(rng, seed_spread=seeds, group_spread=groups) for _ in range(300)]
    assert 0.9 < np.mean([each.low < 0 < each.high for each in found]) < 0.98


@pytest.mark.parametrize(
    ("low", "high", "lower_is_better", "word"),
    [
        (1, 2, False, "wins"),
        (1, 2, True, "loses"),
        (-2, -1, True, "wins"),
        (-2, -1, False, "loses"),
        (-1, 2, False, "unclear"),
        (0, 0, True, "unclear"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, lower_is_better, word):
    assert verdict(low, high, lower_is_better=lower_is_better).strip("*") == word


def answers(labels, guesses, counts=(9, 1), **foreign):
    """Doubt rises from image to image, and the last class is critical."""
    doubt, classes = {"test": np.arange(len(labels)), **foreign}, np.eye(len(counts))
    return measures.Answers(np.array(labels), classes[guesses], doubt, classes[-1] > 0, counts)


def test_worked_measures_of_deferral():
    worked = answers([0, 1, 1, 0, 1], [0, 1, 0, 0, 0])
    assert measures.MISSES_KEPT.of(worked) == pytest.approx(0.332580, abs=1e-6)
    assert measures.FINDS_MISSES.of(worked) == 3 / 4
    assert measures.FINDS_ERRORS.of(worked) == 5 / 6
    assert measures.ERRORS_AT_HALF.of(worked) == 1 / 3


def test_rare_classes_are_those_with_the_fewest_training_images():
    worked = answers([0, 1, 1, 1, 1, 2], [1, 1, 0, 0, 0, 2], counts=(50, 5, 20))
    assert measures.RARE_RECALL.of(worked) == 1 / 4


def test_each_foreign_set_counts_alike():
    worked = answers([0] * 4, [0] * 4, far=np.full(90, 9), **{NEW_CLASSES: np.array([1.5])})
    assert measures.FINDS_FOREIGN.of(worked) == 3 / 4
    assert measures.FINDS_NEW.of(worked) == 1 / 2
    assert measures.FOREIGN_PASSED.of(worked) == 1 / 2


def test_a_step_that_was_stopped_is_made_again_and_a_finished_one_is_not(tmp_path):
    path = tmp_path / "scores/step.npz"
    with pytest.raises(ZeroDivisionError):
        command.kept(path, lambda: 1 / 0)
    assert command.kept(path, lambda: {"a": np.array(1)}) == {"a": 1}
    assert command.kept(path, lambda: {"a": np.array(2)}) == {"a": 1}


@pytest.fixture(scope="module")
def experiment():
    """Overlapping classes of made-up features, one of which is held out."""
    rng, names = np.random.default_rng(0), np.array(["a", "b", "new", "z"])

    def images(count, shift=0):
        labels = rng.choice(4, count, p=[0.5, 0.2, 0.1, 0.2])
        features = shift + 2 * np.eye(4, 19)[labels] + rng.normal(size=(count, 19))
        return Images(features.astype(np.float32), names[labels], np.arange(count))

    sets = {"train": images(400), "test": images(300), "outliers": images(80, shift=3)}
    task = Task("made up", epochs=2, critical=("z",), held_out=("new",))
    return set_up(task, DataSet(sets, [8, 8]))


def test_a_held_out_class_is_only_foreign(experiment):
    test, new = experiment.judged["test"], experiment.judged[NEW_CLASSES]
    assert experiment.splits.data.classes == ["a", "b", "z"]
    assert (set(test.labels), set(new.labels)) == ({0, 1, 2}, {"new"})
    assert len(test.labels) + len(new.labels) == 300


@pytest.mark.slow
def test_every_claim_is_judged_from_a_real_network(experiment, monkeypatch):
    monkeypatch.setitem(mean_over_seeds.__kwdefaults__, "resamples", 5)
    names = {each.network for claim in CLAIMS for each in claim[:2]}
    runs = {name: [train_and_score(name, experiment, seed=0)] * 2 for name in names}
    for claim in CLAIMS:
        row = judge(claim, experiment, runs.get)
        (ours, rival), (difference, low, high) = row["figures"], row["difference"]
        assert low <= difference <= high
        assert difference == pytest.approx(ours - rival, abs=0.002)


def test_the_stored_results_are_those_of_the_claims():
    columns = "method", "against", "measure", "task"
    stored = [[row[column] for column in columns] for row in read_results("comparison")]
    assert stored == [[*(each.title for each in claim[:3]), claim.task] for claim in CLAIMS]

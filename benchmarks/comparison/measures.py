"""The figures by which two contenders are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from benchmarks.comparison.tasks import NEW_CLASSES
from demur.evaluation import metrics
from demur.scores import ranking


@dataclass(frozen=True)
class Answers:
    """What one contender, with one seed, says of the test images and of the foreign ones."""

    labels: np.ndarray
    probabilities: np.ndarray
    doubt: Mapping[str, np.ndarray]
    """Its score on `test` and on each foreign set."""
    critical: np.ndarray
    class_counts: np.ndarray

    def resampled(self, rows: Mapping[str, np.ndarray]) -> "Answers":
        doubt = {name: scores[rows[name]] for name, scores in self.doubt.items()}
        test = rows["test"]
        return replace(
            self, labels=self.labels[test], probabilities=self.probabilities[test], doubt=doubt
        )

    @property
    def guesses(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def wrong(self) -> np.ndarray:
        return self.guesses != self.labels


class Measure(NamedTuple):
    title: str
    of: Callable[[Answers], float]
    lower_is_better: bool = False


def _finds(events: np.ndarray, doubt: np.ndarray) -> float:
    return ranking.auroc(negatives=doubt[~events], positives=doubt[events])


def _finds_misses(answers: Answers) -> float:
    safe = ~answers.critical[answers.guesses]
    return _finds(answers.critical[answers.labels][safe], answers.doubt["test"][safe])


def _missed_among_kept(answers: Answers) -> float:
    """The C_k paper's curve. Unlike demur's gate, it defers critical guesses too."""
    order = np.argsort(answers.doubt["test"], kind="stable")
    truly = answers.critical[answers.labels][order]
    missed = truly & ~answers.critical[answers.guesses][order]
    return metrics.ausc(missed.cumsum() / np.maximum(truly.cumsum(), 1))


def _rare_recall(answers: Answers) -> float:
    """Of the third of the classes that have the fewest training images."""
    rarest = np.array_split(np.argsort(answers.class_counts, kind="stable"), 3)[0]
    rare = np.isin(answers.labels, rarest)
    return metrics.balanced_accuracy(answers.guesses[rare], answers.labels[rare])


def _risk(answers: Answers) -> np.ndarray:
    return metrics.risk_curve(answers.doubt["test"], answers.wrong)


def _over_foreign(figure: Callable[..., float], *only: str) -> Callable[[Answers], float]:
    def mean(answers: Answers) -> float:
        known, names = answers.doubt["test"], only or sorted(answers.doubt.keys() - {"test"})
        return np.mean([figure(negatives=known, positives=answers.doubt[n]) for n in names])

    return mean


ACCURACY = Measure("Accuracy", lambda each: metrics.accuracy(each.guesses, each.labels))
BRIER = Measure("Brier score", lambda each: metrics.brier(each.probabilities, each.labels), True)
RARE_RECALL = Measure("Rare recall", _rare_recall)
FINDS_ERRORS = Measure("Finds errors", lambda each: _finds(each.wrong, each.doubt["test"]))
FINDS_MISSES = Measure("Finds misses", _finds_misses)
MISSES_KEPT = Measure("Misses kept", _missed_among_kept, True)
ERRORS_KEPT = Measure("Errors kept", lambda each: metrics.aurc(_risk(each)), True)
ERRORS_AT_HALF = Measure(
    "Errors in the surer half", lambda each: metrics.at_coverage(_risk(each), np.array(0.5)), True
)
FINDS_FOREIGN = Measure("Finds foreign", _over_foreign(ranking.auroc))
FINDS_NEW = Measure("Finds new classes", _over_foreign(ranking.auroc, NEW_CLASSES))
FOREIGN_PASSED = Measure("Foreign passed", _over_foreign(ranking.fpr95), True)

"""How well a model's grades agree with the true ones. Each figure is of the rounded mean grade."""

import numpy as np

from demur.evaluation.intervals import bounded
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Estimate
from demur.schema.arrays import Ints
from demur.scores.grades import mean_grade


def agreement(run: ModelRun) -> dict[str, Estimate | None]:
    """`kappa` and `mean_grade_error`, on the images that have a grade."""
    scale = run.classifier.graph.tuning.scale
    if not scale or not (graded := run.labels < len(scale.ranks)).any():
        return {}
    said = np.floor(mean_grade(run.scored.probabilities[graded], scale) + 0.5).astype(np.intp)
    truth, groups = np.array(scale.ranks)[run.labels[graded]], run.groups[graded]
    return {
        "kappa": kappa(said, truth, groups),
        "mean_grade_error": mean_error(said, truth, groups, most=len(scale.ranks) - 1),
    }


def kappa(said: Ints, truth: Ints, groups: Ints) -> Estimate | None:
    """Cohen's, with quadratic weights. None if all the true grades are the same."""
    if truth.min() == truth.max():
        return None
    observed = (said - truth) ** 2
    by_chance = said**2 + truth**2 - 2 * (said * truth.mean() + truth * said.mean())
    expected = by_chance.mean() + 2 * said.mean() * truth.mean()
    ratio = observed.mean() / expected
    influence = ratio * (by_chance - by_chance.mean()) - (observed - observed.mean())
    return bounded(1 - ratio, influence / (expected * len(truth)), groups, low=-1, high=1)


def mean_error(said: Ints, truth: Ints, groups: Ints, *, most: int) -> Estimate:
    errors = abs(said - truth)
    return bounded(errors.mean(), (errors - errors.mean()) / len(errors), groups, low=0, high=most)

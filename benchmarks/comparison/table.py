"""From the networks' scores to the table of docs/comparison.md."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.comparison.claims import Claim, Contender
from benchmarks.comparison.intervals import Rows, mean_over_seeds
from benchmarks.comparison.measures import Answers
from benchmarks.comparison.tasks import Experiment
from benchmarks.pages import table

_HEADER = ["Method", "Against", "Task", "Measure", "Figures", "Difference", "Verdict"]


def judge(
    claim: Claim, experiment: Experiment, runs_of: Callable[[str], Sequence[Mapping[str, Any]]]
) -> dict[str, Any]:
    """`runs_of` gives a network's scores, seed by seed."""

    def answers(contender: Contender) -> list[Answers]:
        return [
            Answers(
                labels=experiment.judged["test"].labels,
                probabilities=run[f"test/{contender.probabilities}"],
                doubt={name: run[f"{name}/{contender.score}"] for name in experiment.judged},
                critical=experiment.critical,
                class_counts=experiment.class_counts,
            )
            for run in runs_of(contender.network)
        ]

    sides, measure = (answers(claim.ours), answers(claim.rival)), claim.measure

    def differences(rows: Rows) -> np.ndarray:
        ours, rival = ([measure.of(each.resampled(rows)) for each in side] for side in sides)
        return np.subtract(ours, rival)

    groups = {name: images.groups for name, images in experiment.judged.items()}
    return {
        "method": claim.ours.title,
        "against": claim.rival.title,
        "task": claim.task,
        "measure": measure.title,
        "lower is better": measure.lower_is_better,
        "figures": [_percent(np.mean([*map(measure.of, side)])) for side in sides],
        "difference": [*map(_percent, mean_over_seeds(differences, groups))],
    }


def _percent(share: float) -> float:
    return round(100 * float(share), 3)


def verdict(low: float, high: float, *, lower_is_better: bool) -> str:
    if low <= 0 <= high:
        return "unclear"
    return "**wins**" if (high < 0) == lower_is_better else "**loses**"


def tables(results: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """As Markdown, by the name of its place in the page."""

    def cells(row: Mapping[str, Any]) -> list[str]:
        lower, (value, low, high) = row["lower is better"], row["difference"]
        digits = 2 if high - low < 1 else 1
        return [
            *(row[column] for column in ("method", "against", "task")),
            f"{row['measure']} {'↓' if lower else '↑'}",
            ", ".join(f"{figure:.{digits}f}" for figure in row["figures"]),
            f"{value:+z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})",
            verdict(low, high, lower_is_better=lower),
        ]

    return {"claims": table(_HEADER, map(cells, results))}

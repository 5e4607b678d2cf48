"""From one entry's stored scores to figures, each as [value, low, high]."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from demur.evaluation import metrics
from demur.scores.ranking import auroc, fpr95

RESAMPLES = 200
Figure = list[float]


def bootstrap(measure: Callable[..., float], *sizes: int) -> Figure:
    """`measure` takes row numbers into each of the sets. The interval is the central 95%."""
    rng = np.random.default_rng(0)
    draws = [measure(*(rng.integers(n, size=n) for n in sizes)) for _ in range(RESAMPLES)]
    values = [measure(*map(np.arange, sizes)), *np.percentile(draws, [2.5, 97.5])]
    return [float(f"{value:.5g}") for value in values]


def figures(stored: Mapping[str, np.ndarray]) -> dict[str, Any]:
    probabilities, labels = stored["probabilities"], stored["labels"]
    guesses, count = probabilities.argmax(axis=1), len(labels)
    wrong = guesses != labels

    def under(folder: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(folder): v for k, v in stored.items() if k.startswith(folder)}

    def mean(values: np.ndarray) -> Figure:
        return bootstrap(lambda i: values[i].mean(), len(values))

    def aurc(confidence: np.ndarray) -> Figure:
        return bootstrap(
            lambda i: metrics.aurc(metrics.risk_curve(-confidence[i], wrong[i])), count
        )

    def recall(classes: np.ndarray) -> Figure:
        truth, said = (each[np.isin(labels, classes)] for each in (labels, guesses))
        return bootstrap(lambda i: metrics.balanced_accuracy(said[i], truth[i]), len(truth))

    def miss_ausc(score: np.ndarray) -> Figure:
        def area(i: np.ndarray) -> float:
            return metrics.ausc(
                metrics.critical_miss_curve(
                    score[i], guesses=guesses[i], labels=labels[i], critical=stored["critical"]
                )
            )

        return bootstrap(area, count)

    by_size = np.argsort(-stored["train_counts"], kind="stable")
    thirds = dict(zip(("head", "middle", "tail"), np.array_split(by_size, 3), strict=True))
    result = {
        "sources": json.loads(str(stored["sources"])),
        "accuracy": mean(~wrong),
        "balanced": recall(by_size),
        **{f"{name}_accuracy": recall(classes) for name, classes in thirds.items()},
        "ece": bootstrap(lambda i: metrics.ece(probabilities[i], labels[i]), count),
        "brier": bootstrap(lambda i: metrics.brier(probabilities[i], labels[i]), count),
        "aurc": aurc(probabilities.max(axis=1)),
        "head_aurc": aurc(stored["head"]) if "head" in stored else None,
        "answered": mean(stored["accepted"]) if stored["accepted"].any() else None,
        "miss_ausc": {name: miss_ausc(score) for name, score in under("deferral/").items()},
        "uncertainty": {name: mean(score) for name, score in under("uncertainty/").items()},
        "ood": {},
    }
    for key, foreign in under("ood/").items():
        score, tier = key.split("/")
        if tier != "known":
            result["ood"].setdefault(score, {})[tier] = _separation(
                stored[f"ood/{score}/known"], foreign
            )
    return result


def _separation(known: np.ndarray, foreign: np.ndarray) -> dict[str, Figure]:
    def figure(measure: Callable[..., float]) -> Figure:
        return bootstrap(
            lambda i, j: measure(negatives=known[i], positives=foreign[j]), len(known), len(foreign)
        )

    return {"auroc": figure(auroc), "fpr95": figure(fpr95)}

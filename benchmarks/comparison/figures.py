"""From the entries' stored scores to the figures of the comparison."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks.comparison.plan import EPOCHS, THINNED, Entry
from demur.scores import dropout
from demur.scores.numerics import entropy
from demur.scores.ranking import auroc

RESAMPLES = 200
FOREIGN = ("new classes", "other lab", "photos")
Stored = Mapping[str, np.ndarray]
Figure = list[float]
"""The value, and the ends of its central 95%."""


def figures(stored: Mapping[Entry, Stored]) -> dict[str, Any]:
    seeds: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    for entry, arrays in stored.items():
        name = entry.name if entry.epochs == EPOCHS else f"{entry.name}, {entry.epochs} epochs"
        seeds[name, entry.change].append(arrays)
    ensemble = _ensemble(seeds["plain", "none"])
    seeds["ensemble of five", "none"].append(ensemble)
    networks = {name: _network(runs) for (name, change), runs in seeds.items() if change == "none"}
    for (name, change), runs in seeds.items():
        if change == "long-tail":
            networks[name]["tail"] = _tail_recall(runs)
    combined = {change: seeds["combined", change][0] for change in ("none", "thinned", "noisy")}
    return {
        "networks": networks,
        "changes": {change: _uncertainty(run) for change, run in combined.items()},
        "ranks": _ranks(combined["none"], ensemble),
    }


def _bootstrap(runs: Sequence[Stored], measure: Callable[..., float], *sizes: int) -> Figure:
    """The mean over seeds. `measure` takes a run, and row numbers into each set of images."""
    rng = np.random.default_rng(0)

    def mean(*rows: np.ndarray) -> float:
        return float(np.mean([measure(run, *rows) for run in runs]))

    draws = [mean(*(rng.integers(n, size=n) for n in sizes)) for _ in range(RESAMPLES)]
    values = [mean(*map(np.arange, sizes)), *np.percentile(draws, [2.5, 97.5])]
    return [round(float(value), 4) for value in values]


def _right(run: Stored) -> np.ndarray:
    return run["test/probabilities"].argmax(axis=1) == run["labels"]


def _network(runs: Sequence[Stored]) -> dict[str, Any]:
    count = len(runs[0]["labels"])

    def share(key: str) -> Figure | None:
        if key not in runs[0]:
            return None
        return _bootstrap(runs, lambda run, i: run[key][i].mean(), len(runs[0][key]))

    def separation(name: str) -> Figure:
        return _bootstrap(
            runs,
            lambda run, i, j: auroc(negatives=run["test/ood"][i], positives=run[f"{name}/ood"][j]),
            count,
            len(runs[0][f"{name}/ood"]),
        )

    return {
        "seeds": len(runs),
        "accuracy": _bootstrap(runs, lambda run, i: _right(run)[i].mean(), count),
        "accuracy by seed": [round(_right(run).mean(), 4) for run in runs],
        "answered": share("test/accepted"),
        "new classes accepted": share("new classes/accepted"),
        **{name: separation(name) for name in FOREIGN},
    }


def _tail_recall(runs: Sequence[Stored]) -> Figure:
    """The mean recall of the rarest third of the classes."""
    by_size = np.argsort(-runs[0]["train_counts"], kind="stable")
    tail = [np.flatnonzero(runs[0]["labels"] == each) for each in np.array_split(by_size, 3)[-1]]

    def recall(run: Stored, *drawn: np.ndarray) -> float:
        return np.mean([_right(run)[rows[i]].mean() for rows, i in zip(tail, drawn, strict=True)])

    return _bootstrap(runs, recall, *map(len, tail))


def _ensemble(members: Sequence[Stored]) -> Stored:
    joined = {"labels": members[0]["labels"]}
    for name in ("test", *FOREIGN):
        logits = np.log(np.stack([each[f"{name}/probabilities"] for each in members], axis=1))
        scores = dropout.score({"dropout_logits": logits})
        joined |= {f"{name}/probabilities": scores.probabilities, f"{name}/ood": scores.ood}
        joined[f"{name}/epistemic"] = scores.uncertainty.epistemic
    return joined


def _uncertainty(run: Stored) -> dict[str, float]:
    """Means over the test images. C_k is taken where class k is in doubt, since a class that is
    merely in doubt more often would raise its plain mean."""
    probabilities, c = run["test/probabilities"], run["test/c"]
    in_doubt = (probabilities > 0.1) & (probabilities < 0.9)
    means = {
        "thinned c": c[in_doubt & (run["classes"] == THINNED)].mean(),
        "other c": c[in_doubt & (run["classes"] != THINNED)].mean(),
        **{name: run[f"test/{name}"].mean() for name in ("aleatoric", "epistemic", "cupid")},
    }
    return {name: round(float(value), 5) for name, value in means.items()}


def _ranks(run: Stored, ensemble: Stored) -> dict[str, dict[str, float]]:
    """Rank correlations with the ensemble's epistemic part. The entropy is the control."""

    def correlations(*sets: str) -> dict[str, float]:
        def joined(source: Stored, score: str) -> np.ndarray:
            return np.concatenate([source[f"{name}/{score}"] for name in sets])

        ours = {
            "epistemic": joined(run, "epistemic"),
            "entropy": entropy(joined(run, "probabilities")),
        }
        theirs = joined(ensemble, "epistemic")
        return {name: round(spearmanr(each, theirs).statistic, 3) for name, each in ours.items()}

    return {"test": correlations("test"), "all": correlations("test", *FOREIGN)}

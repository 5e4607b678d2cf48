"""The figures as Markdown tables, by the name of their place in the page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchmarks.pages import table

Runs = Mapping[str, Any]
_DEFERRALS = ("cbec", "c_max", "mi", "entropy", "critical_probability")
_SCORE_NAMES = {"dropout": "C_sum", "mc_dropout": "C_sum", "ensemble": "C_sum", "gem": "vacuity"}


def tables(results: Mapping[str, Runs]) -> dict[str, str]:
    blood, fashion = results.get("blood", {}), results.get("fashion", {})
    clean = {name: run for name, run in fashion.items() if "noise" not in name}
    tiers = ("left-out", "corruptions", "other-lab", "photos")
    return {
        "blood": table(
            ["Network", "Accuracy", "ECE", "Brier", "AURC", "AURC of its head", "Answered at 1%"],
            _rows(blood, accuracy=1, ece=1, brier=1, aurc=2, head_aurc=2, answered=1),
        ),
        "critical": table(
            ["Network", "CBEC", "C_crit_max", "MI", "Entropy", "Critical probability"],
            (
                [name, *(_cell(run["miss_ausc"].get(score), 1) for score in _DEFERRALS)]
                for name, run in blood.items()
                if "cbec" in run["miss_ausc"]
            ),
        ),
        **{
            measure: table(
                ["Network", "Score", *tiers], _ood_rows(blood, [(t, measure) for t in tiers])
            )
            for measure in ("auroc", "fpr95")
        },
        **{
            experiment: table(
                ["Network", "Balanced", "Head", "Middle", "Tail"],
                _rows(
                    results.get(experiment, {}),
                    balanced=1,
                    head_accuracy=1,
                    middle_accuracy=1,
                    tail_accuracy=1,
                ),
            )
            for experiment in ("long-tail", "signs")
        },
        "digits": table(
            ["Network", "Score", "AUROC", "FPR95"],
            _ood_rows(clean, [("digits", "auroc"), ("digits", "fpr95")]),
        ),
        "noise": _noise_table(
            [run for name, run in fashion.items() if name.startswith("combined")]
        ),
    }


def _cell(figure: Sequence[float] | None, digits: int) -> str:
    if figure is None:
        return "-"
    value, low, high = (f"{100 * each:.{digits}f}" for each in figure)
    return f"{value} ({low}-{high})"


def _rows(runs: Runs, **digits: int) -> Iterable[list[str]]:
    return ([name, *(_cell(run[k], d) for k, d in digits.items())] for name, run in runs.items())


def _ood_rows(runs: Runs, columns: Sequence[tuple[str, str]]) -> Iterable[list[str]]:
    return (
        [name, _SCORE_NAMES.get(score, score), *(_cell(tiers[t][m], 1) for t, m in columns)]
        for name, run in runs.items()
        for score, tiers in run["ood"].items()
    )


def _noise_table(runs: Sequence[Runs]) -> str:
    rows = [["accuracy", *(_cell(run["accuracy"], 1) for run in runs)]]
    for score in runs[0]["uncertainty"] if runs else ():
        rows.append(
            [score.replace("/", " "), *(_cell(run["uncertainty"][score], 2) for run in runs)]
        )
    return table(["Wrong labels in training", "0%", "20%", "40%"], rows)

"""The tables of docs/comparison.md. Run this module to write them from the stored results."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.pages import fill_page, read_results, table

# The page shows a selection; benchmarks/results/comparison.json keeps every figure.
_NETWORKS = (
    "plain",
    "combined",
    "dropout",
    "sync",
    "gem-fi",
    "marvel",
    "selectivenet",
    "ensemble",
)
_OOD_SCORES = {
    "Softmax": ("plain", "softmax"),
    "Energy": ("plain", "energy"),
    "CUPID": ("plain", "cupid"),
    "Sum of C_k": ("dropout", "dropout"),
    "GEM-FI": ("gem-fi", "gem"),
    "MARVEL": ("marvel", "marvel"),
    "Outlier exposure": ("outlier-exposure", "softmax"),
    "Mahalanobis, combined network": ("combined", "mahalanobis"),
}
_TIERS = ("left-out", "corruptions", "other-lab", "photos")


def tables(results: Mapping[str, Any]) -> dict[str, str]:
    """Each table as Markdown, by the name of its place in the page."""
    blood = results["blood"]
    return {
        "blood": table(
            ["Network", "Accuracy", "Answered at 1%"],
            (
                [name, _cell(blood[name]["accuracy"]), _cell(blood[name]["answered"])]
                for name in _NETWORKS
            ),
        ),
        "auroc": table(
            ["Score", *_TIERS],
            (
                [name, *(_cell(blood[network]["ood"][score][tier]["auroc"]) for tier in _TIERS)]
                for name, (network, score) in _OOD_SCORES.items()
            ),
        ),
    }


def _cell(figure: Sequence[float] | None) -> str:
    if figure is None:
        return "-"
    value, low, high = (f"{100 * each:.1f}" for each in figure)
    return f"{value} ({low}-{high})"


if __name__ == "__main__":
    fill_page("comparison", tables(read_results("comparison")))

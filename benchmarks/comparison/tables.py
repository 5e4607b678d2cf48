"""The tables of docs/comparison.md. Run this module to write them from the stored results."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.comparison.plan import THINNED, WRONG_LABELS
from benchmarks.pages import fill_page, read_results, table

_COLUMNS = {
    "Accuracy": "accuracy",
    "Answered at 1%": "answered",
    "New classes": "new classes",
    "Other lab": "other lab",
    "Tail at 50:1": "tail",
}
_CHANGES = {
    "none": "None",
    "thinned": f"A tenth of the {THINNED}s",
    "noisy": f"{WRONG_LABELS:.0%} wrong labels",
}
_MEANS = {
    f"C_k, {THINNED}": "thinned c",
    "C_k, others": "other c",
    "Epistemic": "epistemic",
    "Aleatoric": "aleatoric",
    "CUPID aleatoric": "cupid",
}


def tables(results: Mapping[str, Any]) -> dict[str, str]:
    """Each table as Markdown, by the name of its place in the page."""
    networks = (
        [name, str(found["seeds"]), *(_cell(found.get(key)) for key in _COLUMNS.values())]
        for name, found in results["networks"].items()
    )
    changes = (
        [title, *(f"{results['changes'][change][key]:.4f}" for key in _MEANS.values())]
        for change, title in _CHANGES.items()
    )
    return {
        "networks": table(["Network", "Seeds", *_COLUMNS], networks),
        "changes": table(["Change to the training data", *_MEANS], changes),
    }


def _cell(figure: Sequence[float] | None) -> str:
    if figure is None:
        return "-"
    value, low, high = (f"{100 * each:.1f}" for each in figure)
    return f"{value} ({low}-{high})"


if __name__ == "__main__":
    fill_page("comparison", tables(read_results("comparison")))

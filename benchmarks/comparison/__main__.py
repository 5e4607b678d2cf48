"""`python -m benchmarks.comparison`. Finished entries are kept, so it resumes after a stop."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.comparison.experiments import load_experiment
from benchmarks.comparison.figures import figures
from benchmarks.comparison.plan import PLAN
from benchmarks.comparison.tables import tables
from benchmarks.comparison.training import train_and_score
from benchmarks.pages import fill_page, write_results


def main(
    data: Annotated[Path, typer.Option(help="Holds blood/, signs/, photos/, fashion.npz.")] = Path(
        "data"
    ),
    scores: Annotated[Path, typer.Option(help="Where each entry's scores are kept.")] = Path(
        "runs/comparison"
    ),
    only: Annotated[str, typer.Option(help="Train only entries whose key has this in it.")] = "",
) -> None:
    scores.mkdir(parents=True, exist_ok=True)
    for entry in PLAN:
        if only in entry.key and not (path := scores / f"{entry.key}.npz").exists():
            started = time.monotonic()
            train_and_score(entry, load_experiment(entry.experiment, data), path)
            print(f"{entry.key}: {time.monotonic() - started:.0f} s", flush=True)
    if not all((scores / f"{entry.key}.npz").exists() for entry in PLAN):
        print("The results and the page are written once every entry is trained.")
        return
    results: dict[str, dict[str, object]] = {}
    for entry in PLAN:
        with np.load(scores / f"{entry.key}.npz") as stored:
            results.setdefault(entry.experiment, {})[entry.name] = figures(dict(stored))
    write_results("comparison", results)
    fill_page("comparison", tables(results))


typer.run(main)

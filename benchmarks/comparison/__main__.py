"""`python -m benchmarks.comparison`. Finished epochs are kept, so it resumes after a stop."""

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
    data: Annotated[Path, typer.Option(help="Holds blood/ and photos/.")] = Path("data"),
    scores: Annotated[Path, typer.Option(help="Where each entry's scores are kept.")] = Path(
        "runs/comparison"
    ),
) -> None:
    scores.mkdir(parents=True, exist_ok=True)
    stored = {}
    for entry in PLAN:
        if not (path := scores / f"{entry.key}.npz").exists():
            print(f"Training {entry.key}", flush=True)
            train_and_score(entry, load_experiment(entry, data), path)
        with np.load(path) as arrays:
            stored[entry] = dict(arrays)
    results = figures(stored)
    write_results("comparison", results)
    fill_page("comparison", tables(results))


typer.run(main)

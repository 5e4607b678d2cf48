"""`python -m benchmarks.comparison`. It keeps each finished step, so it resumes after a stop."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.comparison.claims import CLAIMS
from benchmarks.comparison.features import SOURCES, as_data_set, read_features
from benchmarks.comparison.networks import train_and_score
from benchmarks.comparison.table import judge, tables
from benchmarks.comparison.tasks import TASKS, set_up
from benchmarks.pages import fill_page, write_results

SEEDS = range(5)


def kept(path: Path, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if not path.exists():
        print(f"Making {path}", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(unfinished := path.with_suffix(".new.npz"), **make())
        unfinished.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)


def main(
    data: Annotated[Path, typer.Option(help="Holds a folder for each data set.")] = Path("data"),
    work: Annotated[Path, typer.Option(help="Keeps the finished steps.")] = Path("runs/comparison"),
) -> None:
    features = {
        name: as_data_set(kept(work / f"features/{name}.npz", partial(read_features, name, data)))
        for name in SOURCES
    }
    experiments = {name: set_up(task, features[task.data_set]) for name, task in TASKS.items()}

    def runs(task: str, network: str) -> list[dict[str, np.ndarray]]:
        train = partial(train_and_score, network, experiments[task])
        return [kept(work / f"scores/{task}.{network}.{s}.npz", partial(train, s)) for s in SEEDS]

    results = [judge(each, experiments[each.task], partial(runs, each.task)) for each in CLAIMS]
    write_results("comparison", results)
    fill_page("comparison", tables(results))


if __name__ == "__main__":
    typer.run(main)

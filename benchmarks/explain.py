"""Measure how well the maps point, and write the table of docs/explain.md.

    python -m benchmarks.explain STEEL_BUNDLE --data FOLDER

The folder holds steel/, blood/test and photos/test.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import process_time
from timeit import timeit
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from PIL import Image
from scipy.stats import binomtest

import demur
from benchmarks.pages import fill_page, table, write_results
from demur.datasets import find_images
from demur.inference.scorer import Scorer
from demur.runtimes.onnx import OnnxRuntime
from demur.scores.ranking import auroc

_SIDE = 96
_MOST_COVERED = 0.3
_PASTED, _SHUFFLED, _TIMED, _PREDICTIONS = 400, 30, 6, 10
Case = tuple[Any, np.ndarray]
"""An image, and where in it the map should point."""


def inside(boxes: Iterable[Sequence[float]]) -> np.ndarray:
    """A mask of boxes that are given as shares of the sides."""
    at, mask = (np.arange(_SIDE) + 0.5) / _SIDE, np.zeros((_SIDE, _SIDE), bool)
    for left, top, right, bottom in boxes:
        mask |= np.outer((top <= at) & (at <= bottom), (left <= at) & (at <= right))
    return mask


def steel_cases(folder: Path) -> list[Case]:
    boxes = defaultdict(list)
    for path, *box in [*csv.reader((folder / "boxes.csv").read_text().splitlines())][1:]:
        boxes[path].append([*map(float, box)])
    paths = (row["path"] for row in csv.DictReader((folder / "test.csv").read_text().splitlines()))
    cases = ((folder / path, inside(boxes[path])) for path in paths)
    return [case for case in cases if 0 < case[1].mean() < _MOST_COVERED]


def pasted_cases(cells: Path, photos: Path, count: int) -> Iterator[Case]:
    """Cells with a photograph on a sixteenth of each, anywhere."""
    rng, pasted = np.random.default_rng(0), find_images([photos])
    for file in rng.permutation(find_images([cells]))[:count]:
        with Image.open(file) as cell, Image.open(pasted[rng.integers(len(pasted))]) as photo:
            picture, sides = cell.convert("RGB"), np.array(cell.size)
            corner = rng.integers(sides - sides // 4 + 1)
            picture.paste(photo.convert("RGB").resize(tuple(sides // 4)), tuple(corner))
        yield picture, inside([[*corner / sides, *(corner + sides // 4) / sides]])


def shuffled(model: demur.Model, *, seed: int = 0) -> demur.Model:
    """Give the model random weights in place: each matrix keeps its numbers, in another order."""
    task, rng = model._task, np.random.default_rng(seed)
    graph = onnx.load_from_string(task.bundle.files["model.onnx"])
    for stored in graph.graph.initializer:
        if (weights := numpy_helper.to_array(stored)).squeeze().ndim > 1 and weights.dtype == "f":
            stored.CopyFrom(numpy_helper.from_array(rng.permuted(weights), stored.name))
    runtime = OnnxRuntime(graph.SerializeToString(), device="cpu", threads=1)
    task.scorer = Scorer(runtime, task.scorer.methods)
    return model


def measure(model: demur.Model, cases: Iterable[Case], name: str, **options: Any) -> dict[str, Any]:
    """Each figure with its 95% interval."""
    areas, hits, centres = [], 0, 0
    for image, truth in cases:
        grid = getattr(model.explain(image, **options).maps, name)
        values = np.kron(grid, np.ones((_SIDE // len(grid),) * 2))
        areas.append(auroc(negatives=values[~truth], positives=values[truth]))
        hits += int(truth[values == values.max()].mean() > 0.5)  # A flat map points at nothing.
        centres += int(truth[_SIDE // 2, _SIDE // 2])
    count, mean = len(areas), np.mean(areas)
    reach = 1.96 * np.std(areas, ddof=1) / count**0.5
    return {
        "images": count,
        "auroc": [mean, mean - reach, mean + reach],
        "peak": [hits / count, *binomtest(hits, count).proportion_ci(method="wilson")],
        "centre": centres / count,
    }


def cost(model: demur.Model, cases: Iterable[Case]) -> float:
    """The CPU time of `explain` over that of `predict`, taken in turns."""
    seconds = np.zeros(2)
    for image, _ in cases:
        explain, predict = partial(model.explain, image), partial(model.predict, image)
        seconds[0] += timeit(explain, number=1, timer=process_time)
        seconds[1] += timeit(predict, number=_PREDICTIONS, timer=process_time) / _PREDICTIONS
    return float(seconds[0] / seconds[1])


def without_unfamiliar(model: demur.Model) -> demur.Model:
    """Spare it the second map, which takes over half of the time."""
    model._task.ood_reference = None
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steel", help="A bundle that was trained on steel/train.csv.")
    parser.add_argument("--data", type=Path, required=True)
    given = parser.parse_args()
    steel, data = steel_cases(given.data / "steel"), given.data
    few = [steel[at] for at in np.random.default_rng(0).permutation(len(steel))[:_SHUFFLED]]
    pasted = [*pasted_cases(data / "blood/test", data / "photos/test", _PASTED)]
    dino, blood = (demur.load(name, threads=1) for name in (given.steel, "blood"))
    costs = cost(dino, few[:_TIMED]), cost(blood, pasted[: 10 * _TIMED])
    random = shuffled(demur.load(given.steel, precision="float32"))
    results = {
        "`evidence`, on steel": measure(without_unfamiliar(dino), steel, "evidence")
        | {"cost": costs[0]},
        "The same, with random weights": measure(without_unfamiliar(random), few, "evidence"),
        "`unfamiliar`, on cells": measure(blood, pasted, "unfamiliar") | {"cost": costs[1]},
    }
    write_results("explain", results)
    header = "Map", "Images", "AUROC", "Peak on target", "Centre on target", "Time, in predictions"
    rows = (
        [
            title,
            str(found["images"]),
            "{:.0f} ({:.0f} to {:.0f})".format(*100 * np.array(found["auroc"])),
            "{:.0f}% ({:.0f} to {:.0f})".format(*100 * np.array(found["peak"])),
            f"{found['centre']:.0%}",
            f"{found['cost']:.0f}" if "cost" in found else "",
        ]
        for title, found in results.items()
    )
    fill_page("explain", {"figures": table(header, rows)})


if __name__ == "__main__":
    main()

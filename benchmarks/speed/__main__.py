"""`python -m benchmarks.speed`. Run it on a quiet machine, with wrk installed."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.pages import read_results, write_results
from benchmarks.speed.contest import contenders, contest
from benchmarks.speed.endurance import endurance
from benchmarks.speed.in_process import in_process
from benchmarks.speed.page import write_page
from benchmarks.speed.pretrained import pretrained
from benchmarks.speed.review import leasing, review
from benchmarks.speed.scaling import scaling
from benchmarks.speed.workload import Workload
from demur.datasets import find_images


def main(
    images: Annotated[Path, typer.Option(help="Class folders of 224 px JPEGs.")] = Path(
        "data/blood/train"
    ),
    traffic: Annotated[Path, typer.Option(help="Unseen images, for the cost of review.")] = Path(
        "data/blood/test"
    ),
    steel: Annotated[
        Path, typer.Option(help="An easy job, for which --freeze cuts DINOv2.")
    ] = Path("data/steel/train.csv"),
    model: str = "blood",
    device: Literal["cpu", "cuda"] = "cpu",
    rounds: int = 5,
    seconds: int = 3,
    only: Literal[
        "contest", "pretrained", "in_process", "endurance", "scaling", "review", "leasing"
    ]
    | None = None,
) -> None:
    by_size = sorted(find_images([images.resolve()]), key=lambda path: path.stat().st_size)
    workload = Workload(model, by_size[len(by_size) // 2], device)
    name = "speed" if device == "cpu" else "speed-cuda"
    results = read_results(name)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        parts = {
            "contest": lambda: contest(contenders(workload, work), rounds=rounds, seconds=seconds),
            "pretrained": lambda: pretrained(images, steel, workload, work, rounds=rounds),
            "in_process": lambda: in_process(workload),
            "endurance": lambda: endurance(workload, work),
            "scaling": lambda: scaling(images, work),
            "review": lambda: review(workload, traffic, work, rounds=rounds, seconds=seconds),
            "leasing": lambda: leasing(workload, work),
        }
        for part in [only] if only else parts:
            results[part] = parts[part]()
            print(part, results[part], flush=True)
            write_results(name, results)
    if device == "cpu" and results.keys() == parts.keys():
        write_page(results)


if __name__ == "__main__":
    typer.run(main)

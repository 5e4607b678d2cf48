"""How the commands' time and memory grow with ten times the images."""

import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.serving import DEMUR
from demur.cli.options import EXIT_NOT_CERTIFIED
from demur.datasets import Example, read_dataset

COUNTS = (400, 4000)


def scaling(images: Path, work: Path) -> dict[str, dict[str, list[float]]]:
    """Only time and memory are kept: the models that this makes are thrown away."""
    examples = read_dataset(images)
    results: dict[str, dict[str, list[float]]] = {}
    for count in COUNTS:
        first, second, model = (work / f"{name}-{count}" for name in ("first", "second", "model"))
        copy_sample(examples, count, first)
        copy_sample(examples[1:], count, second)
        commands = {
            "train": [first, "--out", model, "--epochs", "1"],
            "predict": [model, second, "--json"],
            "calibrate": [model, second, "--out", work / f"calibrated-{count}"],
        }
        for name, arguments in commands.items():
            for figure, value in run_command(name, arguments).items():
                results.setdefault(name, {}).setdefault(figure, []).append(value)
    return results


def copy_sample(examples: Sequence[Example], count: int, folder: Path) -> None:
    for example in examples[:: len(examples) // count][:count]:
        (folder / example.label).mkdir(parents=True, exist_ok=True)
        (folder / example.name).write_bytes(example.image.read_bytes())


def run_command(name: str, arguments: list[object]) -> dict[str, float]:
    begun = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # Polled, because the peak that the system reports starts from this process's own size.
    peak = 0
    with psutil.Popen([*DEMUR, name, *map(str, arguments)], **quiet) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode not in (0, EXIT_NOT_CERTIFIED):
        raise RuntimeError(f"This failed; run it to see why: {process.args}")
    return {"seconds": round(time.monotonic() - begun, 1), "megabytes": round(peak / 1e6)}

"""Serving on a device: whether it answers as the CPU does, and how fast."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

import demur
from benchmarks.serving import serve_demur, started

_MOST_GAP = 1e-3
# An image that sits on a threshold may fall either way.
_MOST_CHANGED = 0.01
_IN_ONE_CALL = 256


@contextmanager
def served(model: str | Path, runtime: str, device: str, *flags: str) -> Iterator[str]:
    """The URL of a real server."""
    command = serve_demur(str(model), "--runtime", runtime, "--device", device, *flags)
    with started(command, probe="/readyz") as server:
        yield server.url


def difference(client: demur.Client, model: str | Path, files: Sequence[Path]) -> str | None:
    """How the server's answers differ from those of the float32 ONNX graph on the CPU, if so."""
    cpu = demur.load(model, device="cpu", precision="float32")
    name = cpu.info.name
    if cpu.info.task == "upscale":
        return _enlarged_difference(client.upscale(name, files[0]), cpu.upscale(files[0]))
    # One image alone, then a few, then many: each size of batch has kernels of its own.
    batches = [part for part in np.split(np.array(files), [1, 8, 40]) if len(part)]
    found = [answer for batch in batches for answer in client.predict_batch(name, batch)]
    gap, changed = 0.0, 0
    for ours, theirs in zip(found, cpu.predict_many(files), strict=True):
        if isinstance(ours, demur.DemurError):
            raise ours
        gap = max(gap, *(abs(p - theirs.probabilities[k]) for k, p in ours.probabilities.items()))
        changed += (ours.label, ours.decision) != (theirs.label, theirs.decision)
    if gap > _MOST_GAP:
        return f"a probability is off by {gap:.2g}"
    if changed > _MOST_CHANGED * len(files):
        return f"{changed} of {len(files)} decisions differ"
    return None


def _enlarged_difference(ours: demur.Upscaled, theirs: demur.Upscaled) -> str | None:
    if (levels := np.abs(ours.pixels().astype(int) - theirs.pixels()).max()) > 1:
        return f"a pixel is off by {levels} levels"
    means = [(each.aleatoric_mean, each.epistemic_mean) for each in (ours, theirs)]
    return None if np.allclose(*means, _MOST_GAP, _MOST_GAP) else f"the maps' means are {means}"


def library_rate(model: demur.Model, files: Sequence[Path], seconds: float) -> float:
    """Whole answers a second, from arrays, in one process."""
    arrays = [np.asarray(Image.open(file)) for file in files]
    arrays = [arrays[number % len(arrays)] for number in range(_IN_ONE_CALL)]

    def answer() -> int:
        if model.info.task == "upscale":
            return len([model.upscale(array, channels="rgb") for array in arrays[:4]])
        return len(model.predict_many(arrays, channels="rgb"))

    answer()
    began, count = perf_counter(), answer()
    while perf_counter() - began < seconds:
        count += answer()
    return count / (perf_counter() - began)

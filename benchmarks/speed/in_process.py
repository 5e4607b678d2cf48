"""Timings without HTTP, on one thread. Things that are compared take turns."""

import io
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from PIL import Image

import demur
from benchmarks.speed.graphs import bare_backbone
from benchmarks.speed.workload import Workload
from demur.images import read_pixels
from demur.inference.task import Query
from demur.runtimes import open_runtime
from demur.scores.combine import tuned_scores

_BATCH = 16
_PROCESSES = 7
_FRAME_SECONDS = 1 / 30


def in_process(workload: Workload) -> dict[str, object]:
    fresh = Workload(workload.model, workload.jpeg, workload.device)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        limit = sum(pool.map(_decode_and_graph_rate, [fresh] * 2))
    # Where a process's memory happens to lie moves the heads' share by several points.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        heads = list(pool.map(_heads, [fresh] * _PROCESSES))
    return {
        "limit_per_second": round(limit),
        "heads": heads,
        "camera": _camera(workload),
        "large_jpegs": [_large_jpeg(workload, grain=grain) for grain in (0, 5)],
    }


def _milliseconds(
    calls: Mapping[str, Callable[[], object]], *, repeats: int, period: float = 0
) -> dict[str, np.ndarray]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + 3):
        for name, call in calls.items():
            begun = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - begun)
            time.sleep(max(period - times[name][-1], 0))
    return {name: 1000 * np.array(each[3:]) for name, each in times.items()}


def _medians(times: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {f"{name}_ms": round(float(np.median(each)), 3) for name, each in times.items()}


def _decode_and_graph_rate(workload: Workload) -> float:
    body, preprocessing = workload.jpeg.read_bytes(), workload.info.preprocessing
    runtime = workload.classifier.scorer.runtime

    def batch() -> None:
        runtime.run(np.stack([read_pixels(body, preprocessing) for _ in range(_BATCH)]))

    return float(1000 * _BATCH / _milliseconds({"batch": batch}, repeats=400)["batch"].mean())


def _heads(workload: Workload) -> dict[str, float]:
    classifier, tuning = workload.classifier, workload.classifier.graph.tuning
    pixels = np.stack([read_pixels(workload.jpeg, workload.info.preprocessing)] * _BATCH)
    bare = open_runtime(bare_backbone(workload.graph()), device=workload.device, threads=1)
    queries = [Query("id", classifier.terms())] * _BATCH
    calls = {
        "backbone": lambda: bare.run(pixels),
        "scores": lambda: tuned_scores(
            classifier.scorer.score(pixels), tuning, classifier.critical
        ),
        "answers": lambda: classifier.answer(pixels, queries),
    }
    return _medians(_milliseconds(calls, repeats=300))


def _camera(workload: Workload) -> dict[str, float]:
    size = workload.info.preprocessing.size
    frame = np.array(Image.open(workload.jpeg).resize((1920, 1080)))
    model = demur.load(workload.model, device=workload.device, threads=1)
    plain = open_runtime(
        bare_backbone(workload.graph("float32")), device=workload.device, threads=1
    )
    calls = {
        "camera": lambda: model.predict(frame, channels="bgr"),
        "camera_plain": lambda: plain.run(
            np.array(Image.fromarray(frame).resize((size, size)))[None]
        ),
    }
    times = _milliseconds(calls, repeats=300, period=_FRAME_SECONDS)
    return _medians(times) | {"camera_p99_ms": round(float(np.percentile(times["camera"], 99)), 3)}


def _large_jpeg(workload: Workload, *, grain: int) -> dict[str, float]:
    """12 megapixels. Grain makes the file heavier, and every byte must still be parsed."""
    enlarged = np.asarray(Image.open(workload.jpeg).resize((4000, 3000)))
    noise = np.random.default_rng(0).integers(-grain, grain + 1, (3000, 4000, 1), dtype=np.int16)
    encoded = io.BytesIO()
    Image.fromarray((enlarged + noise).clip(0, 255).astype(np.uint8)).save(
        encoded, "JPEG", quality=90
    )
    body, preprocessing = encoded.getvalue(), workload.info.preprocessing
    side = (preprocessing.size, preprocessing.size)
    calls = {
        "demur": lambda: read_pixels(body, preprocessing),
        "decode": lambda: Image.open(io.BytesIO(body)).load(),
        "decode_and_resize": lambda: Image.open(io.BytesIO(body)).resize(side),
    }
    return _medians(_milliseconds(calls, repeats=20)) | {"megabytes": round(len(body) / 1e6, 2)}

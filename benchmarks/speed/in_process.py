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
from benchmarks.speed.subject import Subject
from demur.answers import Query
from demur.images import read_pixels
from demur.runtimes import open_runtime
from demur.scores.combine import combine

_BATCH = 16
_FRAME_SECONDS = 1 / 30


def in_process(subject: Subject) -> dict[str, float]:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        fresh = Subject(subject.model, subject.jpeg, subject.device)
        limit = sum(pool.map(_decode_and_graph_rate, [fresh] * 2))
    return {"limit_per_second": limit} | _heads(subject) | _camera(subject) | _large_jpeg(subject)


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
    return {f"{name}_ms": float(np.median(each)) for name, each in times.items()}


def _decode_and_graph_rate(subject: Subject) -> float:
    body, preprocessing = subject.jpeg.read_bytes(), subject.info.preprocessing
    runtime = subject.engine.scorer.runtime

    def batch() -> None:
        runtime.run(np.stack([read_pixels(body, preprocessing) for _ in range(_BATCH)]))

    return float(1000 * _BATCH / _milliseconds({"batch": batch}, repeats=400)["batch"].mean())


def _heads(subject: Subject) -> dict[str, float]:
    engine, tuning = subject.engine, subject.engine.graph.tuning
    pixels = np.stack([read_pixels(subject.jpeg, subject.info.preprocessing)] * _BATCH)
    bare = open_runtime(bare_backbone(subject.graph()), device=subject.device, threads=1)
    queries = [Query("id", engine.certificate())] * _BATCH
    calls = {
        "backbone": lambda: bare.run(pixels),
        "scores": lambda: combine(
            engine.scorer.offers(pixels),
            sources=tuning.sources,
            temperature=tuning.temperature,
            critical=engine.critical,
        ),
        "answers": lambda: engine.answer(pixels, queries),
    }
    return _medians(_milliseconds(calls, repeats=300))


def _camera(subject: Subject) -> dict[str, float]:
    size = subject.info.preprocessing.size
    frame = np.array(Image.open(subject.jpeg).resize((1920, 1080)))
    model = demur.load(subject.model, device=subject.device, threads=1)
    plain = open_runtime(bare_backbone(subject.graph("float32")), device=subject.device, threads=1)
    calls = {
        "camera": lambda: model.predict(frame, channels="bgr"),
        "camera_plain": lambda: plain.run(
            np.array(Image.fromarray(frame).resize((size, size)))[None]
        ),
    }
    times = _milliseconds(calls, repeats=300, period=_FRAME_SECONDS)
    return _medians(times) | {"camera_p99_ms": float(np.percentile(times["camera"], 99))}


def large_jpeg(subject: Subject) -> bytes:
    """12 megapixels, with enough grain to weigh as much as a phone's picture."""
    enlarged = np.asarray(Image.open(subject.jpeg).resize((4000, 3000)))
    grain = np.random.default_rng(0).integers(-5, 6, (3000, 4000, 1), dtype=np.int16)
    encoded = io.BytesIO()
    Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8)).save(
        encoded, "JPEG", quality=90
    )
    return encoded.getvalue()


def _large_jpeg(subject: Subject) -> dict[str, float]:
    body, preprocessing = large_jpeg(subject), subject.info.preprocessing
    side = (preprocessing.size, preprocessing.size)
    calls = {
        "large": lambda: read_pixels(body, preprocessing),
        "large_plain": lambda: Image.open(io.BytesIO(body)).convert("RGB").resize(side),
        "large_decode_alone": lambda: Image.open(io.BytesIO(body)).load(),
    }
    return _medians(_milliseconds(calls, repeats=10)) | {"large_megabytes": len(body) / 1e6}

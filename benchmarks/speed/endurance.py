"""One worker's start, its time for a raw frame, and its memory over 100,000 mixed requests."""

from pathlib import Path
from statistics import median

import numpy as np
import psutil
from PIL import Image

from benchmarks.serving import serve_demur, started
from benchmarks.speed.load import wrk
from benchmarks.speed.workload import Workload

_REQUESTS = 100_000
_MAX_STRETCHES = 120


def endurance(workload: Workload, work: Path) -> dict[str, object]:
    picture = Image.open(workload.jpeg)
    others = [work / name for name in ("same.png", "same.bmp", "vga.jpg", "cut.jpg")]
    picture.resize((112, 112)).save(others[0])
    picture.save(others[1])
    picture.resize((640, 480)).save(others[2])
    others[3].write_bytes(workload.jpeg.read_bytes()[:3000])
    command = serve_demur(workload.model, "--device", workload.device)
    starts = []
    for _ in range(3):
        with started(command, probe="/readyz") as server:
            starts.append(server.seconds_to_ready)
    np.save(frame := work / "frame.npy", picture.resize((1920, 1080)))
    with started(command, probe="/readyz") as server:
        raw = wrk(f"{server.url}{workload.route}?channels=rgb", [frame], connections=1, seconds=5)
    if raw["refused"] or raw["lost"]:
        raise RuntimeError(f"The server did not answer every raw frame: {raw}")
    sent, megabytes = [0], []
    with started(command, probe="/readyz") as server:
        supervisor = psutil.Process(server.pid)
        while sent[-1] < _REQUESTS and len(sent) <= _MAX_STRETCHES:
            bodies = [*others, *[workload.jpeg] * 12]
            run = wrk(server.url + workload.route, bodies, connections=32, seconds=5)
            sent.append(sent[-1] + run["requests"])
            processes = (supervisor, *supervisor.children())
            megabytes.append(round(sum(each.memory_info().rss for each in processes) / 1e6))
    return {
        "ready_seconds": round(median(starts), 2),
        "raw_frame_ms": [raw["p50_ms"], raw["p99_ms"]],
        "requests": sent[1:],
        "megabytes": megabytes,
    }

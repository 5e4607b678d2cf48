"""Short training jobs on drawn images, with random weights for the pretrained backbones."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from demur.progress import Advance, Progress
from demur_training import train
from demur_training.methods import DEFAULT_METHODS, METHODS

_SIDE = 64
_SHARES = (60, 10, 10, 20)
_EPOCHS = 3
_SHAPES = ("ellipse", "rectangle", "line")
_CNN, _TRANSFORMER = "resnet18", "vit_tiny_patch16_224"

JOBS: dict[str, dict[str, Any]] = {
    "built-in": {},
    "upscaler": {"task": "upscale"},
    "frozen-cnn": {"backbone": _CNN, "freeze": True},
    "frozen-transformer": {"backbone": _TRANSFORMER, "freeze": True},
    "fine-tuned-cnn": {"backbone": _CNN},
    "fine-tuned-transformer": {"backbone": _TRANSFORMER},
    "resumed": {"resume": True},
    "other-methods": {
        "methods": [name for name in METHODS if name not in DEFAULT_METHODS],
        "set": ["ensemble.members=2", "mc_dropout.samples=5"],
    },
}


def draw_images(folder: Path, count: int, *, seed: int) -> list[Path]:
    """Class folders of one dark shape each, on a noisy ground."""
    rng, files = np.random.default_rng(seed), []
    for number in range(count):
        shape = _SHAPES[number % len(_SHAPES)]
        image = Image.fromarray(rng.integers(170, 230, (_SIDE, _SIDE, 3), np.uint8))
        box = [*rng.integers(4, 24, 2).tolist(), *rng.integers(40, 60, 2).tolist()]
        getattr(ImageDraw.Draw(image), shape)(box, fill=tuple(rng.integers(0, 140, 3).tolist()))
        files.append(folder / shape / f"{number}.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        image.save(files[-1], quality=90)
    return files


class _StoppedError(Exception):
    pass


@dataclass
class _Stopwatch(Progress):
    """Times the steps called `title`. It can stop the job after `seconds`, or a `share` of them."""

    title: str
    images: float
    """How many all of the steps take."""
    device: str
    seconds: float = np.inf
    share: float = np.inf
    images_a_second: float = np.nan

    @contextmanager
    def steps(self, title: str, total: int, *, done: int = 0) -> Iterator[Advance]:
        times, rates = [perf_counter()], []

        def advance(steps: int) -> None:
            nonlocal done
            if self.device == "cuda":
                torch.cuda.synchronize()  # Otherwise the step may only have been queued.
            times.append(perf_counter())
            rates.append(steps / total * self.images / (times[-1] - times[-2]))
            # In so short a run, planning the convolutions and saving would swamp a mean.
            self.images_a_second = float(np.median(rates[1:] or rates))
            done += steps
            if done > self.share * total or times[-1] - times[1] > self.seconds:
                raise _StoppedError

        yield advance if title == self.title else lambda steps: None


@dataclass(frozen=True)
class Trainings:
    """Runs the `JOBS` on the `count` images in `folder`/images."""

    folder: Path
    count: int

    def finish(self, job: str, device: str) -> tuple[Path, float]:
        """Return the bundle, and the images a second."""
        out = self.folder / "models" / job
        if JOBS[job].get("resume"):
            self._train(job, device, out, share=0.5)
        return out, self._train(job, device, out)

    def time_on_the_cpu(self, job: str, seconds: float) -> float:
        return self._train(job, "cpu", self.folder / "cpu" / job, seconds=seconds, share=0.99)

    def _train(self, job: str, device: str, out: Path, **stop: float) -> float:
        options, images = dict(JOBS[job]), self.count * _SHARES[0] / sum(_SHARES)
        if options.get("task") != "upscale":
            options["risk"] = 0.3
        if backbone := options.get("backbone"):
            torch.manual_seed(0)
            options |= {"weights": self.folder / "weights.safetensors", "size": _SIDE}
            save_file(timm.create_model(backbone).state_dict(), options["weights"])
        watch = _Stopwatch("Training", _EPOCHS * images, device, **stop)
        if options.get("freeze"):
            # Its epochs never run the backbone, which is where the time goes.
            watch = _Stopwatch("Reading the training images", images, device, **stop)
            options["cache"] = out.parent.with_name(f"{out.parent.name}-features")
        options |= {"split": _SHARES, "epochs": _EPOCHS, "torchscript": True, "device": device}
        torch.backends.cudnn.allow_tf32 = True  # As in a new process: each job switches it off.
        with suppress(_StoppedError):
            train(self.folder / "images", out=out, progress=watch, **options)
        if np.isnan(watch.images_a_second):
            raise RuntimeError(f"The job had no steps called {watch.title!r} to time.")
        return watch.images_a_second

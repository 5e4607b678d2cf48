"""Exits with 1 if a check fails, and with 2 if there is no GPU to check."""

import argparse
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import torch

import demur
from benchmarks.check_gpu.answers import difference, library_rate, served
from benchmarks.check_gpu.load import http_rate
from benchmarks.check_gpu.training import JOBS, Trainings, draw_images
from demur.runtimes import available_cpus
from demur.runtimes.torchscript import choose_device
from demur.schema.errors import DeviceError

_SHIPPED = "blood"
_RUNTIMES = ("onnx", "torchscript")
_COMPARED_IMAGES = 100
# No job starts later than this, which leaves the rest of eight minutes for serving.
_SECONDS_TO_TRAIN = 270
_MOST_WORKERS = 12
_CONNECTIONS_A_WORKER = 64
_MOST_CONNECTIONS = 768  # A process may usually open 1,024 files.


@dataclass
class Check:
    options: argparse.Namespace
    folder: Path
    began: float = field(default_factory=monotonic)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def run(self) -> None:
        runtimes = self._usable_runtimes()
        models = self._train()
        files = draw_images(self.folder / "new", _COMPARED_IMAGES, seed=1)
        if not runtimes:
            self.failed.append("serving: no runtime can use the device")
            return
        self._compare(models, runtimes, files)
        self._time_the_library(models, runtimes, files)
        self._time_the_server(runtimes, files)

    def _usable_runtimes(self) -> list[str]:
        usable = []
        for runtime in _RUNTIMES:
            with self._step(f"loading {_SHIPPED} on {runtime}"):
                try:
                    demur.load(_SHIPPED, runtime=runtime, device=self.options.device)
                except DeviceError as error:
                    self.skipped.append(f"serving on {runtime}: {error}")
                else:
                    usable.append(runtime)
        return usable

    def _train(self) -> list[str | Path]:
        options, models = self.options, [_SHIPPED]
        trainings = Trainings(self.folder, options.images)
        draw_images(self.folder / "images", options.images, seed=0)
        _heading("Training, images a second", options.device, "cpu")
        for job in JOBS:
            if options.only and job not in options.only:
                self.skipped.append(f"{job}: not named in --only")
            elif monotonic() - self.began > _SECONDS_TO_TRAIN and not options.only:
                self.skipped.append(f"{job}: out of time. Run it with --only {job}")
            else:
                with self._step(f"training {job}"):
                    model, rate = trainings.finish(job, options.device)
                    models.append(model)
                    _row(job, rate, trainings.time_on_the_cpu(job, options.seconds))
        return models

    def _compare(self, models: list[str | Path], runtimes: list[str], files: list[Path]) -> None:
        verdicts = dict.fromkeys(((m, r) for m in models for r in runtimes), "FAILED")
        for runtime in runtimes:
            # A server stops at the first bundle that it cannot load.
            loadable = [model for model in models if self._loads(model, runtime)]
            flags = [*map(str, loadable[1:]), "--precision", "float32"]
            with (
                self._step(f"serving on {runtime}"),
                served(loadable[0], runtime, self.options.device, *flags) as url,
                demur.Client(url, timeout=120) as client,
            ):
                for model in loadable:
                    with self._step(what := f"{Path(model).name} on {runtime}"):
                        if fault := difference(client, model, files):
                            self.failed.append(f"{what}: {fault}")
                        else:
                            verdicts[model, runtime] = "as the CPU's"
        _heading("A server's answers", *runtimes)
        for model in models:
            _row(Path(model).name, *(verdicts[model, runtime] for runtime in runtimes))

    def _loads(self, model: str | Path, runtime: str) -> bool:
        with self._step(f"loading {Path(model).name} on {runtime}"):
            demur.load(model, runtime=runtime, device=self.options.device, precision="float32")
            return True
        return False

    def _time_the_library(
        self, models: list[str | Path], runtimes: list[str], files: list[Path]
    ) -> None:
        _heading("Python, images a second", *runtimes, "cpu")
        for model in models:
            with self._step(f"timing {Path(model).name}"):
                loaded = (demur.load(model, **choice) for choice in self._choices(runtimes))
                _row(
                    Path(model).name,
                    *(library_rate(m, files, self.options.seconds) for m in loaded),
                )

    def _time_the_server(self, runtimes: list[str], files: list[Path]) -> None:
        workers, seconds, rates = self.options.workers, 3 * self.options.seconds, []
        connections = min(_CONNECTIONS_A_WORKER * workers, _MOST_CONNECTIONS)
        load = {"connections": connections, "seconds": seconds}
        # One worker may be given most of the connections.
        flags = "--workers", str(workers), "--max-queue", str(_MOST_CONNECTIONS)
        _heading(f"HTTP, answers a second, --workers {workers}", *runtimes, "cpu")
        with self._step("timing the server"):
            for choice in self._choices(runtimes):
                with served(_SHIPPED, *choice.values(), *flags) as url:
                    rates.append(http_rate(url, _SHIPPED, files, **load))
            _row(_SHIPPED, *rates)

    def _choices(self, runtimes: list[str]) -> list[dict[str, str]]:
        """The last is what a machine without a GPU would use: int8, if the bundle has it."""
        on_device = [{"runtime": each, "device": self.options.device} for each in runtimes]
        return [*on_device, {"runtime": "onnx", "device": "cpu"}]

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """One failure must not hide what the other steps would show."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failed.append(f"{name}: {error}")


def _heading(*cells: str) -> None:
    print()
    _row(*cells)


def _row(name: str, *cells: str | float) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in cells)
    print(f"{name:<38}", *(f"{text:>13}" for text in texts), flush=True)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_gpu", description=__doc__)
    add, workers = parser.add_argument, min(max(available_cpus() - 1, 1), _MOST_WORKERS)
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the command itself.")
    add("--only", nargs="+", choices=JOBS, help="Train only these.")
    add("--images", type=int, default=1200, help="How many to draw for each job.")
    add("--seconds", type=float, default=1, help="Of each timing, and thrice that over HTTP.")
    add("--workers", type=int, default=workers, help="Of the server that is timed.")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        on_gpu = choose_device(options.device) == "cuda"
    except DeviceError as error:
        print(f"Nothing was checked. {error}", file=sys.stderr)
        return 2
    card = torch.cuda.get_device_name() if on_gpu else "No GPU"
    print(f"{card}, {available_cpus()} CPUs, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        check = Check(options, Path(folder))
        check.skipped.append("training on several GPUs" if on_gpu else "all of CUDA: --device cpu")
        check.run()
    print()
    for word, lines in (("Skipped", check.skipped), ("FAILED", check.failed)):
        for line in lines:
            print(word, line)
    print(f"{'Failed' if check.failed else 'Passed'} in {monotonic() - check.began:.0f} s.")
    return 1 if check.failed else 0


if __name__ == "__main__":
    sys.exit(main())

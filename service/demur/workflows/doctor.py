"""The job behind `demur doctor`."""

import platform
import statistics
import timeit
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

import numpy as np
from pydantic import BaseModel

from demur.bundle.contents import PROBES, AnyBundle
from demur.bundle.locate import find_bundle
from demur.bundle.store import read_bundle
from demur.inference.graph_choice import RuntimeChoice, open_graph
from demur.runtimes import available_cpus
from demur.runtimes.nvidia import Gpu, find_gpus
from demur.schema.errors import BundleError, DeviceError
from demur.schema.model_info import RuntimeName
from demur.workflows.arguments import StrPath, checked

BATCH = 16
_PACKAGES = ("demur", "onnxruntime", "onnxruntime-gpu", "torch", "timm", "numpy", "pillow")
_TIMED_RUNS = 5


class Check(BaseModel):
    """One way to run the model."""

    runtime: str
    device: str
    precision: str
    probes: Literal["match", "fail", "not run"]
    batch_ms: float | None = None
    cause: str | None = None


class Diagnosis(BaseModel):
    model: str
    system: str
    cpus: int
    versions: dict[str, str]
    gpus: list[dict[str, str | float]]
    checks: list[Check]
    fixes: list[str]
    healthy: bool
    """No probes fail, and if there is a GPU, some runtime can use it."""


@checked
def doctor(model: StrPath = "blood") -> Diagnosis:
    name, folder = find_bundle(model)
    bundle, versions, gpus = read_bundle(folder), _versions(), find_gpus()
    checks = [_check(bundle, choice) for choice in _choices(bundle, "torch" in versions)]
    failed = any(check.probes == "fail" for check in checks)
    uses_cuda = any(check.device == "cuda" and check.probes == "match" for check in checks)
    return Diagnosis(
        model=name,
        system=f"{platform.system()} {platform.machine()}",
        cpus=available_cpus(),
        versions=versions,
        gpus=[gpu._asdict() for gpu in gpus],
        checks=checks,
        fixes=_fixes(checks, versions, gpus),
        healthy=not failed and (uses_cuda or not _expects_gpu(versions, gpus)),
    )


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _choices(bundle: AnyBundle, has_torch: bool) -> list[RuntimeChoice]:
    runtimes: list[RuntimeName] = ["onnx"]
    if has_torch and bundle.manifest.torchscript:
        runtimes.append("torchscript")
    choices = [RuntimeChoice("onnx", "cpu", "int8")] if "int8" in bundle.manifest.graphs else []
    for runtime in runtimes:
        choices += (
            RuntimeChoice(runtime, "cpu", "float32"),
            RuntimeChoice(runtime, "cuda", "float32"),
        )
    return choices


def _check(bundle: AnyBundle, choice: RuntimeChoice) -> Check:
    where = {"runtime": choice.runtime, "device": choice.device, "precision": choice.precision}
    try:
        _, runtime = open_graph(bundle, choice)
    except DeviceError as error:
        return Check(**where, probes="not run", cause=str(error))
    except BundleError as error:
        return Check(**where, probes="fail", cause=str(error))
    probes = bundle.arrays(PROBES, "input/")["pixels"]
    batch = probes[np.arange(BATCH) % len(probes)]
    try:
        _, *warm = timeit.repeat(lambda: runtime.run(batch), repeat=1 + _TIMED_RUNS, number=1)
    except Exception as error:  # runtimes raise classes of their own
        return Check(**where, probes="fail", cause=f"A batch of {BATCH} fails: {error}")
    return Check(**where, probes="match", batch_ms=1000 * statistics.median(warm))


def _expects_gpu(versions: dict[str, str], gpus: list[Gpu]) -> bool:
    return bool(gpus) or "onnxruntime-gpu" in versions


def _fixes(checks: list[Check], versions: dict[str, str], gpus: list[Gpu]) -> list[str]:
    fixes = [
        f"{check.runtime} on {check.device}: {check.cause}"
        for check in checks
        if check.probes == "fail" or (check.probes == "not run" and gpus)
    ]
    on_cuda = [each.runtime for each in checks if (each.device, each.probes) == ("cuda", "match")]
    if on_cuda == ["torchscript"]:
        fixes.append("Until then, --runtime torchscript serves on the GPU.")
    if {"onnxruntime", "onnxruntime-gpu"} <= versions.keys():
        fixes.append(
            "onnxruntime and onnxruntime-gpu overwrite each other. "
            "Uninstall both, then install the one that you want."
        )
    if _expects_gpu(versions, gpus) and not gpus and not on_cuda:
        fixes.append(
            "onnxruntime-gpu is installed, but nvidia-smi finds no GPU. Install or update the "
            "NVIDIA driver; in Docker, pass --gpus all."
        )
    return fixes

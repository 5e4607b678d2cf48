"""Chooses one of a bundle's graphs, opens it, and checks it against the stored probes."""

import logging
from functools import cache
from typing import NamedTuple

from demur.bundle.contents import PROBES, AnyBundle
from demur.bundle.probes import disagreement
from demur.runtimes import Runtime, onnx_stays_on_cpu, open_runtime
from demur.schema.errors import BundleError, UsageError
from demur.schema.manifest import Precision
from demur.schema.model_info import Device, PrecisionChoice, RuntimeName

logger = logging.getLogger("demur")


class RuntimeChoice(NamedTuple):
    """What runs a graph, and where."""

    runtime: RuntimeName = "onnx"
    device: Device = "auto"
    precision: PrecisionChoice = "auto"
    threads: int | None = None


AUTO = RuntimeChoice()


def open_graph(bundle: AnyBundle, choice: RuntimeChoice) -> tuple[Precision, Runtime]:
    """`auto` takes CUDA if it reproduces the probes, and on a CPU the int8 graph if that does."""
    manifest, (runtime, device, precision, threads) = bundle.manifest, choice

    def opened(chosen: Precision, on: Device) -> Runtime:
        file = manifest.torchscript if runtime == "torchscript" else manifest.graphs[chosen].file
        if file is None:
            raise BundleError(
                "This bundle has no TorchScript graph. Train it with --torchscript, "
                "or use the onnx runtime."
            )
        graph, fixed = bundle.files[file], manifest.task == "classify"
        loaded = open_runtime(graph, runtime=runtime, device=on, threads=threads, fixed_size=fixed)
        return replay_probes(bundle, chosen, loaded)

    @cache
    def full() -> Runtime:
        try:
            return opened("float32", device)
        except BundleError as error:
            if device != "auto":
                raise
            on_cpu = opened("float32", "cpu")  # If the bundle is at fault, this raises too.
            logger.warning("Using the CPU, since CUDA failed. %s", error)
            return on_cpu

    if precision not in ("auto", *manifest.graphs):
        raise UsageError(
            f"This bundle has no {precision} graph, only {', '.join(manifest.graphs)}."
        )
    if precision == "int8":
        if runtime != "onnx" or device == "cuda":
            raise UsageError("The int8 graph runs only on the onnx runtime and the CPU.")
        return "int8", opened("int8", "cpu")
    may_be_int8 = (precision, runtime) == ("auto", "onnx") and "int8" in manifest.graphs
    if may_be_int8 and (onnx_stays_on_cpu(device) or full().device == "cpu"):
        try:
            return "int8", opened("int8", "cpu")
        except BundleError as error:
            logger.warning("Using the float32 graph, under its own certificates. %s", error)
    return "float32", full()


def replay_probes(bundle: AnyBundle, precision: Precision, runtime: Runtime) -> Runtime:
    """Return `runtime` if it gives the outputs that were stored at calibration."""
    try:
        found = runtime.run(bundle.arrays(PROBES, "input/")["pixels"])
    except Exception as error:  # runtimes raise classes of their own
        raise BundleError(f"The {precision} graph fails on its probes: {error}") from error
    if fault := disagreement(found, bundle.arrays(PROBES, f"{precision}/")):
        raise BundleError(
            f"On this {runtime.device} the {precision} graph does not reproduce its probes "
            f"({fault}), so its certificates do not apply. Try another runtime or device."
        )
    return runtime

"""Graph to named arrays, on ONNX Runtime or TorchScript, on the CPU or CUDA."""

from functools import cache, partial

from demur.runtimes.base import Runtime
from demur.runtimes.batches import Padded
from demur.runtimes.cpus import available_cpus
from demur.schema.errors import UsageError
from demur.schema.model_info import Device, RuntimeName

__all__ = ["Runtime", "available_cpus", "onnx_stays_on_cpu", "open_runtime"]


def open_runtime(
    graph: bytes,
    *,
    runtime: RuntimeName = "onnx",
    device: Device = "auto",
    threads: int | None = None,
    fixed_size: bool = False,
) -> Runtime:
    """Load a graph. `device="cuda"` fails without CUDA, where `"auto"` takes the CPU.

    `fixed_size` promises that all images have one size, so that a GPU's batches can be padded.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"device must be auto, cpu or cuda, not {device!r}.")
    threads = threads or available_cpus()
    if runtime == "onnx":
        from demur.runtimes.onnx import OnnxRuntime

        session = partial(OnnxRuntime, graph, threads=threads)
        first = session(device=device)
        if not (fixed_size and first.device == "cuda"):
            return first
        # A session keeps only its last plan (github.com/microsoft/onnxruntime/issues/23006).
        return Padded(cache(lambda rank: session(device="cuda") if rank else first))
    if runtime != "torchscript":
        raise UsageError(f"runtime must be onnx or torchscript, not {runtime!r}.")
    try:
        from demur.runtimes.torchscript import TorchScriptRuntime
    except ModuleNotFoundError as error:
        raise UsageError(
            "The torchscript runtime needs torch. Install torch, or use the onnx runtime."
        ) from error
    script = TorchScriptRuntime(graph, device=device, threads=threads)
    return Padded(lambda rank: script) if fixed_size and script.device == "cuda" else script


def onnx_stays_on_cpu(device: Device) -> bool:
    """Whether ONNX Runtime is sure to use the CPU, judged without opening a graph."""
    from demur.runtimes.onnx import lists_cuda

    return device == "cpu" or (device == "auto" and not lists_cuda())

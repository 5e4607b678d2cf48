"""Graph to named arrays, on ONNX Runtime or TorchScript, on the CPU or CUDA."""

from demur.runtimes.base import Runtime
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

    `fixed_size` promises that all images have one size, so that batches can be given one shape.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"device must be auto, cpu or cuda, not {device!r}.")
    threads = threads or available_cpus()
    if runtime == "onnx":
        from demur.runtimes.onnx import OnnxRuntime

        return OnnxRuntime(graph, device=device, threads=threads, fixed_size=fixed_size)
    if runtime != "torchscript":
        raise UsageError(f"runtime must be onnx or torchscript, not {runtime!r}.")
    try:
        from demur.runtimes.torchscript import TorchScriptRuntime
    except ModuleNotFoundError as error:
        raise UsageError(
            "The torchscript runtime needs torch. Install torch, or use the onnx runtime."
        ) from error
    return TorchScriptRuntime(graph, device=device, threads=threads)


def onnx_stays_on_cpu(device: Device) -> bool:
    """Whether ONNX Runtime is sure to use the CPU, judged without opening a graph."""
    from demur.runtimes.onnx import lists_cuda

    return device == "cpu" or (device == "auto" and not lists_cuda())

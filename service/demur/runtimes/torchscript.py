"""TorchScript: the only part of serving that imports torch."""

import io
import logging
import re
import warnings
from typing import Any

import torch
from torch.jit._serialization import load  # torch 2.16 no longer exports it from `torch.jit`

from demur.runtimes.nvidia import cuda_advice
from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import BundleError, DeviceError
from demur.schema.model_info import Device

logger = logging.getLogger("demur")

_BENCHMARK, _ALLOW_TF32 = 9, 12  # their places among the arguments of `aten::_convolution`


class TorchScriptRuntime:
    def __init__(self, graph: bytes, *, device: Device, threads: int) -> None:
        self.device: str = choose_device(device)
        torch.set_num_threads(min(threads, torch.get_num_threads()))
        # TF32 would move the logits by more than a certificate allows.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        try:
            with warnings.catch_warnings(action="ignore"):  # torch deprecates torch.jit
                self._module = load(io.BytesIO(graph), map_location=self.device).eval()
        except RuntimeError as error:
            raise BundleError(f"torch cannot load the TorchScript graph: {error}") from error
        _switch_off_traced_flags(self._module.graph)

    def run(self, pixels: Pixels) -> Outputs:
        # The optimising executor recompiles for new batch sizes, which stalls requests.
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outputs = self._module(torch.tensor(pixels, device=self.device))
            return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def _switch_off_traced_flags(graph: Any) -> None:
    """Tracing writes cuDNN's flags into each convolution, where the global ones do not reach.

    Older bundles were traced with them on. `benchmark` would stall at each new batch size.
    """
    off = graph.insertConstant(False)
    off.node().moveBefore(next(iter(graph.nodes())))
    for convolution in graph.findAllNodes("aten::_convolution"):
        convolution.replaceInput(_BENCHMARK, off)
        convolution.replaceInput(_ALLOW_TF32, off)


def choose_device(device: Device) -> str:
    if device == "cpu":
        return "cpu"
    found = torch.cuda.is_available()
    if found and _has_kernels_for_the_gpu():
        return "cuda"
    if found or device == "cuda":
        advice = cuda_advice(
            "Install a CUDA build of torch for this GPU and check the driver, or use --device cpu."
        )
        if device == "cuda":
            raise DeviceError(f"torch cannot use CUDA here. {advice}")
        logger.warning("Using the CPU, since torch cannot use this GPU. %s", advice)
    return "cpu"


def _has_kernels_for_the_gpu() -> bool:
    """torch calls CUDA available even on a GPU that is older than any it was built for."""
    built_for = map(int, re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list())))
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(built_for, default=0)

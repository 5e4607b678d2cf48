"""TorchScript: the only part of serving that imports torch."""

import io
import warnings

import torch
from torch.jit._serialization import load  # torch 2.16 no longer exports it from `torch.jit`

from demur.schema.arrays import Outputs, Pixels
from demur.schema.errors import BundleError, DeviceError
from demur.schema.model_info import Device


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

    def run(self, pixels: Pixels) -> Outputs:
        # The optimising executor recompiles for new batch sizes, which stalls requests.
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outputs = self._module(torch.tensor(pixels, device=self.device))
            return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def choose_device(device: Device) -> str:
    if device != "cpu" and torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise DeviceError(
            "torch cannot use CUDA here. Install a CUDA build of torch and check the driver, "
            "or use --device cpu."
        )
    return "cpu"

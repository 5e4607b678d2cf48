"""A trained network to ONNX and TorchScript, checked against torch."""

import io
import warnings
import zipfile

import numpy as np
import torch
from torch import nn

# torch 2.16 no longer exports these from `torch.jit`.
from torch.jit._freeze import freeze
from torch.jit._serialization import save
from torch.jit._trace import trace

from demur.bundle.probes import disagreement
from demur.runtimes import Runtime, open_runtime
from demur.runtimes.base import INPUT_NAME
from demur.schema.arrays import Outputs, Pixels, Vectors
from demur.schema.errors import ModelError

_OPSET = 18
_SAMPLED = ("dropout_logits", "mc_dropout_logits", "ensemble_logits")


def export_onnx(network: nn.Module, examples: Pixels, *, any_size: bool = False) -> bytes:
    """`network` maps uint8 pixels to named tensors. Give at least three `examples`.

    With `any_size`, the second and third axes of the input and of every output are free.
    """
    graph = trace_onnx(network, examples[:2], any_size=any_size)
    check_parity(network, open_runtime(graph, device="cpu"), examples)
    return graph


def trace_onnx(network: nn.Module, batch: Pixels | Vectors, *, any_size: bool = False) -> bytes:
    pixels, buffer = torch.tensor(batch), io.BytesIO()
    outputs = list(network(pixels))
    axes = {
        name: {0: "batch"} | ({1: f"{name}_height", 2: f"{name}_width"} if any_size else {})
        for name in (INPUT_NAME, *outputs)
    }
    with warnings.catch_warnings(action="ignore"):  # torch deprecates tracing
        # The tracing exporter takes a second where the newer one takes twenty.
        torch.onnx.export(
            network,
            (pixels,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    return buffer.getvalue()


def export_torchscript(network: nn.Module, examples: Pixels) -> bytes:
    buffer = io.BytesIO()
    # The trace keeps cuDNN's flags, and TF32 would move the logits on a GPU.
    exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)
    with exact, warnings.catch_warnings(action="ignore"):  # torch deprecates tracing
        traced = trace(network, torch.tensor(examples[:2]), strict=False, check_trace=False)
        # Freezing drops what only training needs.
        save(freeze(traced), buffer)
    graph = _without_debug_records(buffer)
    check_parity(network, open_runtime(graph, runtime="torchscript", device="cpu"), examples)
    return graph


def check_parity(network: nn.Module, runtime: Runtime, examples: Pixels) -> None:
    """Compare at two batch sizes, neither of them the one that was traced."""
    for batch in (examples[:1], examples):
        with torch.no_grad():
            expected = {name: t.numpy() for name, t in network(torch.tensor(batch)).items()}
        found = runtime.run(batch)
        if fault := disagreement(found, expected):
            raise ModelError(f"The export differs from torch on a batch of {len(batch)}: {fault}.")
    _check_samples_differ(found)


def _check_samples_differ(outputs: Outputs) -> None:
    for name in _SAMPLED:
        if name in outputs and not np.ptp(outputs[name], axis=1).any():
            raise ModelError(f"The exported {name} are all alike, so every C_k would be 0.")


def _without_debug_records(archive: io.BytesIO) -> bytes:
    """They hold stack traces, with the paths of this machine."""
    cleaned = io.BytesIO()
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(cleaned, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(entry.filename), source.read(entry))
    return cleaned.getvalue()

"""Stand-ins for a GPU, and the marks of the tests that need a real one."""

import os

import pytest
import torch

from demur.runtimes.onnx import lists_cuda, ort

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_onnx_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and lists_cuda()), reason="needs a GPU and onnxruntime-gpu"
)
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def install_nvidia_smi(monkeypatch, folder, reply, *, code=0):
    program = folder / "nvidia-smi"
    program.write_text(f'#!/bin/sh\necho "{reply}"\nexit {code}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def simulate_onnx_cuda(monkeypatch, *, fault=None, error=0.0):
    """CUDA sessions fail with `fault`, or add `error` to what the CPU gives.

    Returns a list with the session and the input's shape of each of their runs.
    """
    real, runs = ort.InferenceSession, []

    class OnCuda(real):
        def get_providers(self):
            return [_CUDA, _CPU]

        def run(self, names, inputs):
            runs.append((self, inputs["pixels"].shape))
            return [output + error for output in super().run(names, inputs)]

    def open_graph(graph, options, providers, **rest):
        if providers != [_CPU] and fault:
            raise RuntimeError(fault)
        return (real if providers == [_CPU] else OnCuda)(graph, options, [_CPU], **rest)

    monkeypatch.setattr(ort, "get_available_providers", lambda: [_CUDA, _CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort, "InferenceSession", open_graph)
    return runs

"""ONNX Runtime's GPU build, on a machine where its libraries load but no GPU answers."""

import pytest

import demur
from demur.runtimes.onnx import ort
from demur.schema.errors import DeviceError


@pytest.fixture(autouse=True)
def _gpu_build_without_a_gpu(monkeypatch, tiny_bundle):
    real = ort.InferenceSession

    def open_graph(graph, options, providers, **rest):
        if providers != ["CPUExecutionProvider"]:
            raise RuntimeError("CUDA failure 100: no CUDA-capable device is detected")
        return real(graph, options, providers, **rest)

    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort, "InferenceSession", open_graph)


def test_auto_takes_the_cpu_and_says_why(tiny_bundle, caplog):
    assert demur.load(tiny_bundle).info.device == "cpu"
    assert "no CUDA-capable device" in caplog.text


def test_cuda_blames_the_device_and_not_the_bundle(tiny_bundle):
    with pytest.raises(DeviceError, match="check the driver"):
        demur.load(tiny_bundle, device="cuda")

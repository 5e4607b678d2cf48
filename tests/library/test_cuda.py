"""The shipped models on a real GPU."""

import numpy as np
import pytest

import demur
from demur.bundle.locate import sample_images
from support.gpus import needs_gpu, needs_onnx_gpu

on_each_runtime = pytest.mark.parametrize(
    "runtime",
    [pytest.param("onnx", marks=needs_onnx_gpu), pytest.param("torchscript", marks=needs_gpu)],
)


@on_each_runtime
@pytest.mark.parametrize("name", ["blood", "fashion", "blood-x4"])
def test_auto_takes_cuda_and_the_probes_hold(name, runtime):
    info = demur.load(name, runtime=runtime).info
    assert (info.device, info.precision) == ("cuda", "float32")


@on_each_runtime
@pytest.mark.parametrize("count", [1, 7, 33])
def test_cuda_answers_as_the_cpu_does(runtime, count):
    images = (sample_images() * 3)[:count]
    found = demur.load("fashion", runtime=runtime, device="cuda").predict_many(images)
    wanted = demur.load("fashion", device="cpu", precision="float32").predict_many(images)
    assert [answer.decision for answer in found] == [answer.decision for answer in wanted]
    np.testing.assert_allclose(
        [answer.confidence for answer in found], [answer.confidence for answer in wanted], atol=1e-4
    )

"""Tune and calibration images are scored on a GPU only while it gives the CPU's outputs."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from demur.bundle.contents import PROBES
from demur.bundle.seen import Seen
from demur.certify.draft import Draft
from demur.runtimes import Runtime
from support import tiny
from support.gpus import simulate_onnx_cuda

PIXELS = tiny.draw(30, seed=4)[0]


@pytest.fixture(scope="module")
def on_the_cpu():
    return tiny.make_bundle()


@pytest.fixture
def draft():
    graph = tiny.make_graph()
    graphs = {"float32": graph, "int8": graph}
    return Draft(tiny.CLASSES, tiny.PREPROCESSING, tiny.METHODS, graphs, Seen.nothing())


def test_a_gpu_scores_large_batches_and_the_probes_stay_the_cpus(on_the_cpu, monkeypatch):
    runs = simulate_onnx_cuda(monkeypatch, error=1e-4)
    bundle = tiny.make_bundle(calibration=900)
    assert [shape[0] for _, shape in runs[-8:]] == [128] * 7 + [8]
    assert bundle.files[PROBES] == on_the_cpu.files[PROBES]
    found, wanted = (b.scores("float32", "calibration").evidence.ood for b in (bundle, on_the_cpu))
    assert not np.array_equal(found, wanted)
    np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("trouble", [{"error": 0.01}, {"fault": "no CUDA-capable device"}])
def test_a_gpu_that_strays_or_fails_changes_nothing(trouble, on_the_cpu, monkeypatch, caplog):
    simulate_onnx_cuda(monkeypatch, **trouble)
    assert tiny.make_bundle().files == on_the_cpu.files
    assert "GPU" in caplog.text or "CUDA" in caplog.text


def test_int8_and_a_job_on_the_cpu_leave_the_gpu_alone(draft, monkeypatch):
    runs = simulate_onnx_cuda(monkeypatch)
    draft.scorer("int8").score(PIXELS)
    replace(draft, device="cpu").scorer("float32").score(PIXELS)
    assert not runs


@dataclass
class GoesWrong:
    """Right for one batch."""

    runtime: Runtime
    raises: bool
    device: str = "cuda"
    runs: int = 0

    def run(self, pixels):
        self.runs += 1
        if self.runs > 1 and self.raises:
            raise RuntimeError("CUDA out of memory")
        return {name: each + (self.runs > 1) for name, each in self.runtime.run(pixels).items()}


@pytest.mark.parametrize("raises", [False, True])
def test_a_gpu_that_goes_wrong_later_is_left_for_good(draft, raises):
    cpu = draft.runtime("float32")
    gpu = GoesWrong(cpu, raises)
    runtime = replace(draft, cached={"float32": gpu}).scorer("float32").runtime
    for _ in range(3):
        np.testing.assert_array_equal(runtime.run(PIXELS)["logits"], cpu.run(PIXELS)["logits"])
    assert (gpu.runs, runtime.device) == (2, "cpu")

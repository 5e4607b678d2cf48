"""What goes wrong on GPU machines, with the card simulated. test_cuda.py uses a real one."""

import io
import warnings

import pytest
import torch

import demur
from demur.bundle.probes import disagreement
from demur.inference.classifier import Classifier
from demur.runtimes import open_runtime, torchscript
from demur.runtimes.batches import cuda_sizes
from demur.schema.errors import BundleError, DeviceError
from demur.server.settings import Settings
from demur_training.export.graphs import export_torchscript, freeze, save, trace
from support import tiny
from support.gpus import install_nvidia_smi, simulate_onnx_cuda
from support.simulated_gpu import simulated_gpu


@pytest.fixture
def _gpu_build_without_a_gpu(monkeypatch, tiny_bundle):
    simulate_onnx_cuda(monkeypatch, fault="CUDA failure 100: no CUDA-capable device is detected")


@pytest.mark.usefixtures("_gpu_build_without_a_gpu")
def test_auto_takes_the_cpu_and_says_why(tiny_bundle, caplog):
    assert demur.load(tiny_bundle).info.device == "cpu"
    assert "no CUDA-capable device" in caplog.text


@pytest.mark.usefixtures("_gpu_build_without_a_gpu")
@pytest.mark.parametrize(
    ("card", "advice"),
    [
        ("Tesla V100-SXM2-16GB, 580.65.06, 7.0", r"V100.* 7\.0, .*Turing"),
        ("Tesla T4, 550.54.15, 7.5", "driver is 550.54.15, and CUDA 13 needs 580"),
        ("Tesla T4, 580.65.06, 7.5", "check the driver"),
        ("Field 'compute_cap' is not a valid field to query.", "check the driver"),
    ],
)
def test_cuda_blames_the_device_and_not_the_bundle(
    tiny_bundle, monkeypatch, tmp_path, card, advice
):
    install_nvidia_smi(monkeypatch, tmp_path, card)
    with pytest.raises(DeviceError, match=advice):
        demur.load(tiny_bundle, device="cuda")


def test_a_gpu_that_misses_the_probes_is_left_by_auto_and_refused_by_name(monkeypatch, caplog):
    simulate_onnx_cuda(monkeypatch, error=0.01)
    assert demur.load("blood", precision="float32").info.device == "cpu"
    assert "since CUDA failed. On this cuda the float32 graph does not reproduce" in caplog.text
    assert demur.load("blood").info.precision == "int8"
    with pytest.raises(BundleError, match="does not reproduce its probes"):
        demur.load("blood", device="cuda")


def test_each_session_sees_one_shape_and_each_image_keeps_its_outputs(monkeypatch):
    graph = tiny.make_graph()
    on_cpu, runs = open_runtime(graph, device="cpu"), simulate_onnx_cuda(monkeypatch)
    on_cuda = open_runtime(graph, fixed_size=True)
    for count in (1, 70, 2, 3, 128, 9, 130):
        pixels = tiny.draw(count, seed=count)[0]
        assert disagreement(on_cuda.run(pixels), on_cpu.run(pixels)) is None
    assert [shape[0] for _, shape in runs] == [2, 128, 2, 8, 128, 32, 128, 2]
    assert len(set(runs)) == len({session for session, _ in runs}) == 4


def test_torchscript_is_padded_too():
    graph = export_torchscript(Convolution(3, 2, 3).eval(), tiny.draw(3, seed=0)[0])
    pixels = tiny.draw(20, seed=1)[0]
    wanted = open_runtime(graph, runtime="torchscript", device="cpu").run(pixels)
    with simulated_gpu() as card:
        found = open_runtime(graph, runtime="torchscript", fixed_size=True).run(pixels)
    assert card.script_batches == [32]
    assert disagreement(found, wanted) is None


@pytest.mark.parametrize(("side", "most"), [(28, 128), (224, 32), (1024, 2), (4000, 1)])
def test_large_images_get_small_batches(side, most):
    assert cuda_sizes((side, side))[-1] == most


def test_a_full_batch_of_the_server_or_the_library_is_not_padded():
    assert {Settings().batch_size, Classifier.batch_size} <= set(cuda_sizes((224, 224)))


def test_an_upscaler_is_not_padded(monkeypatch):
    runs = simulate_onnx_cuda(monkeypatch)
    model = demur.load("blood-x4")
    runs.clear()
    model.upscale(tiny.flat(100, 24), channels="rgb")
    assert {shape[0] for _, shape in runs} == {1}


def test_torch_leaves_a_gpu_that_it_has_no_kernels_for(monkeypatch, tmp_path, caplog):
    install_nvidia_smi(monkeypatch, tmp_path, "Tesla P100, 580.65.06, 6.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 0))
    assert torchscript.choose_device("auto") == "cpu"
    assert "Turing" in caplog.text
    with pytest.raises(DeviceError, match="Turing"):
        torchscript.choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))
    assert torchscript.choose_device("auto") == "cuda"


def cudnn_flags(graph):
    """The `benchmark` and `allow_tf32` of every convolution, found by name."""
    flags = set()
    for node in graph.findAllNodes("aten::_convolution"):
        names = [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]
        given = dict(zip(names, node.inputs(), strict=True))
        flags |= {given[name].toIValue() for name in ("benchmark", "allow_tf32")}
    return flags


def stored_flags(content):
    with warnings.catch_warnings(action="ignore"):
        return cudnn_flags(torchscript.load(io.BytesIO(content)).graph)


class Convolution(torch.nn.Conv2d):
    def forward(self, pixels):
        return {"logits": super().forward(pixels.float().permute(0, 3, 1, 2)).mean(dim=(2, 3))}


def test_an_export_keeps_none_of_trainings_cudnn_flags(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    graph = export_torchscript(Convolution(3, 2, 3).eval(), tiny.draw(3, seed=0)[0])
    assert stored_flags(graph) == {False}
    assert torch.backends.cudnn.benchmark


def test_a_graph_that_was_traced_with_tf32_runs_without_it():
    buffer, pixels = io.BytesIO(), tiny.draw(3, seed=0)[0]
    flags = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True)
    with flags, warnings.catch_warnings(action="ignore"):
        save(freeze(trace(Convolution(3, 2, 3).eval(), torch.tensor(pixels), strict=False)), buffer)
    assert stored_flags(buffer.getvalue()) == {True}
    runtime = open_runtime(buffer.getvalue(), runtime="torchscript", device="cpu")
    assert cudnn_flags(runtime._module.graph) == {False}

"""The simulated card refuses what CUDA refuses, and allows what CUDA allows."""

import copy
import io
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import torch
from torch import nn

from demur.runtimes import open_runtime
from demur_training.export.graphs import export_torchscript, trace
from support import tiny
from support.gpus import needs_gpu
from support.simulated_gpu import DeviceFaultError, simulated_gpu

# Each is given a 2x2 tensor on the card and one on the CPU.
REFUSED = {
    "sum": lambda gpu, cpu: gpu + cpu,
    "a number on the card": lambda gpu, cpu: cpu * gpu.sum(),
    "a view": lambda gpu, cpu: gpu.T[0] @ cpu,
    "a keyword": lambda gpu, cpu: gpu.clamp(min=cpu),
    "a list": lambda gpu, cpu: torch.cat([gpu, cpu]),
    "stacked numbers": lambda gpu, cpu: torch.stack([gpu.sum(), cpu.sum()]),
    "a total on the CPU": lambda gpu, cpu: cpu.sum().add_(gpu.sum()),
    "a layer left behind": lambda gpu, cpu: nn.Linear(2, 2)(gpu),
    "an input left behind": lambda gpu, cpu: nn.Linear(2, 2).cuda()(cpu),
    "labels left behind": lambda gpu, cpu: nn.functional.cross_entropy(gpu, cpu[0].long()),
    "a deep copy": lambda gpu, cpu: copy.deepcopy(gpu) + cpu,
    "indices on the card": lambda gpu, cpu: cpu[gpu.argmax(0)],
    "index_select": lambda gpu, cpu: gpu.index_select(0, cpu.argmax(0)),
    "assignment by index": lambda gpu, cpu: gpu.__setitem__(torch.arange(2), cpu),
    "numpy": lambda gpu, cpu: gpu.numpy(),
    "asarray": lambda gpu, cpu: np.asarray(gpu),
    "whole-number product": lambda gpu, cpu: gpu.long() @ gpu.long(),
    "the CPU's generator": lambda gpu, cpu: gpu.normal_(generator=torch.Generator()),
    "the card's generator": lambda gpu, cpu: torch.rand(2, generator=torch.Generator("cuda")),
}
# And where the result is.
ALLOWED = {
    "a number on the CPU": ("cuda", lambda gpu, cpu: gpu * cpu.sum()),
    "indices on the CPU": ("cuda", lambda gpu, cpu: gpu[cpu.argmax(0)]),
    "copy to the card": ("cuda", lambda gpu, cpu: gpu.copy_(cpu)),
    "copy from the card": ("cpu", lambda gpu, cpu: cpu.copy_(gpu)),
    "to another tensor": ("cuda", lambda gpu, cpu: cpu.to(gpu)),
    "to another type": ("cuda", lambda gpu, cpu: gpu.to(torch.float64)),
    "back": ("cpu", lambda gpu, cpu: gpu.to("cpu")),
    "new_zeros": ("cuda", lambda gpu, cpu: gpu.new_zeros(3)),
    "zeros_like": ("cpu", lambda gpu, cpu: torch.zeros_like(gpu, device="cpu")),
    "as_tensor": ("cuda", lambda gpu, cpu: torch.as_tensor(cpu, device=gpu.device)),
    "as_tensor back": ("cpu", lambda gpu, cpu: torch.as_tensor(gpu, device="cpu")),
    "forced numpy": ("cpu", lambda gpu, cpu: torch.from_numpy(gpu.numpy(force=True))),
    "a named result": ("cuda", lambda gpu, cpu: gpu.max(dim=0).indices),
    "its generator": ("cuda", lambda gpu, cpu: gpu.normal_(generator=torch.Generator("cuda"))),
}
# Where there is a real card, it judges the two lists too.
on_each_card = pytest.mark.parametrize(
    "card", [simulated_gpu, pytest.param(nullcontext, marks=needs_gpu, id="real")]
)


@on_each_card
@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses(card, case):
    expected = DeviceFaultError if card is simulated_gpu else (RuntimeError, TypeError)
    with pytest.raises(expected), card():
        REFUSED[case](torch.eye(2, device="cuda"), torch.eye(2))


@on_each_card
@pytest.mark.parametrize("case", ALLOWED)
def test_it_allows(card, case):
    device, call = ALLOWED[case]
    with card():
        gpu, cpu = torch.eye(2, device="cuda"), torch.eye(2)
        assert call(gpu, cpu).device.type == device
        assert (gpu.is_cuda, cpu.is_cuda) == (True, False)


def test_an_outer_product_is_refused_in_a_backward_pass_too():
    with pytest.raises(DeviceFaultError, match="C compiler"), simulated_gpu():
        torch.ones(2, 3, 1, device="cuda") @ torch.ones(2, 1, 4, device="cuda")
    with pytest.raises(DeviceFaultError, match="C compiler"), simulated_gpu():  # noqa: PT012
        tokens = torch.ones(2, 3, 4, device="cuda", requires_grad=True)
        (torch.ones(2, 1, 3, device="cuda") @ tokens).sum().backward()


def test_a_fault_in_another_thread_that_is_swallowed_still_fails():
    def swallow():
        with suppress(RuntimeError):
            torch.ones(2, device="cuda").numpy()

    with pytest.raises(DeviceFaultError, match="numpy"), simulated_gpu():  # noqa: SIM117
        with ThreadPoolExecutor(1) as pool:
            pool.submit(swallow).result()


def test_it_leaves_torch_as_it_was():
    before = torch.cuda.is_available, torch.Generator, torch.backends.cudnn.benchmark
    with simulated_gpu():
        torch.backends.cudnn.benchmark = not before[-1]
    assert (torch.cuda.is_available, torch.Generator, torch.backends.cudnn.benchmark) == before


def test_gradients_and_the_optimisers_state_are_on_the_card():
    with simulated_gpu():
        layer = nn.Linear(2, 2).to("cuda")
        optimiser = torch.optim.AdamW(layer.parameters())
        layer(torch.eye(2).cuda()).sum().backward()
        optimiser.step()
        assert layer.weight.grad.is_cuda
        assert optimiser.state[layer.weight]["exp_avg"].is_cuda
        assert not layer.cpu().weight.is_cuda


def test_the_card_has_its_own_random_numbers():
    with simulated_gpu():
        torch.manual_seed(1)
        first, state = torch.rand(4, device="cuda"), torch.get_rng_state()
        torch.default_generator.manual_seed(1)
        assert not torch.rand(4, device="cuda").equal(first)
        torch.manual_seed(1)
        assert torch.get_rng_state().equal(state)
        assert torch.rand(4, device="cuda").equal(first)


@pytest.mark.parametrize(
    ("saved", "map_location", "loaded"),
    [("cuda", None, "cuda"), ("cuda", "cpu", "cpu"), ("cpu", None, "cpu"), ("cpu", "cuda", "cuda")],
)
def test_a_checkpoint_keeps_its_device(saved, map_location, loaded):
    file = io.BytesIO()
    with simulated_gpu():
        torch.save({"weight": torch.ones(2, device=saved)}, file)
        state = torch.load(io.BytesIO(file.getvalue()), map_location=map_location)
        assert state["weight"].device.type == loaded


def test_autocast_gives_bfloat16_where_the_card_has_it():
    with simulated_gpu(), torch.autocast("cuda", torch.bfloat16):
        assert nn.Linear(2, 2).cuda()(torch.eye(2).cuda()).dtype == torch.bfloat16
    with pytest.raises(DeviceFaultError, match="no bfloat16"), simulated_gpu(bfloat16=False):
        torch.autocast("cuda", torch.bfloat16)


def test_convolutions_are_rounded_until_tf32_is_switched_off():
    value = torch.full([1, 1, 1, 1], 1 + 2**-12)
    with simulated_gpu():
        inputs, one = value.cuda(), torch.ones_like(value).cuda()
        assert torch.conv2d(inputs, one).item() == 1
        torch.backends.cudnn.allow_tf32 = False
        assert torch.conv2d(inputs, one).item() == value.item()


class Brightness(nn.Module):
    def forward(self, pixels):
        return {"logits": pixels.float().mean(dim=(1, 2))}


class NamesItsDevice(nn.Module):
    def forward(self, pixels):
        ones = torch.ones(pixels.shape[0], 3, device=pixels.device)
        return {"logits": ones * pixels.float().mean(dim=(1, 2))}


def test_torchscript_runs_on_the_card_unless_the_trace_names_a_device():
    pixels = tiny.draw(3, seed=0)[0]
    free, baked = (
        export_torchscript(each().eval(), pixels) for each in (Brightness, NamesItsDevice)
    )
    with simulated_gpu() as card:
        found = open_runtime(free, runtime="torchscript", device="cuda").run(pixels)
    assert card.script_batches == [3]
    np.testing.assert_allclose(found["logits"], pixels.mean(axis=(1, 2)))
    with pytest.raises(DeviceFaultError, match="CPU baked in"), simulated_gpu():
        open_runtime(baked, runtime="torchscript", device="cuda").run(pixels)
    quiet = warnings.catch_warnings(action="ignore")
    with pytest.raises(DeviceFaultError, match="cuda baked in"), simulated_gpu(), quiet:
        trace(NamesItsDevice(), torch.tensor(pixels, device="cuda"), strict=False)

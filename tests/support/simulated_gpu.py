"""A CUDA card for torch, simulated on the CPU, which refuses what a real one refuses.

    with simulated_gpu() as card:
        train(images, out=folder, device="cuda")
    assert card.calls["conv2d"]

A tensor is on the card if its storage is marked, so its views are too. Every call into torch
passes through `_Rules`, which checks where the arguments are and marks the results. A refusal is
raised where it happens, and again when the block ends, in case a fallback swallowed it.

The card has its own random numbers, rounds convolutions to TF32 unless that is switched off, and
autocasts to bfloat16. Its machine has no C compiler. It says nothing about speed, memory, missing
kernels or several cards.

`DEMUR_ON_THE_CARD` starts the `demur` command in a process that has such a card.
"""

import sys
import threading
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import torch._dynamo  # Optimisers import it late, and it must not keep what is patched here.
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from demur.runtimes import torchscript

CUDA = torch.device("cuda", 0)
DEMUR_ON_THE_CARD = (sys.executable, "-m", "support.simulated_gpu")
FINDS_THE_CARD = {"PYTHONPATH": str(Path(__file__).parents[1])}
"""The environment in which that command finds this file."""
_MEMORY = 80 << 30

# These may be given tensors on both devices. Their result is where their first argument is.
_ACROSS_DEVICES = {"copy_", "expand_as", "view_as", "reshape_as", "tensor_split"}
_BOOKKEEPING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
# Elsewhere, a CPU tensor with no axes counts as a plain number.
_JOINS = {"stack", "cat", "concat", "hstack", "vstack"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "linear"}
_RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal", "normal_", "uniform_", "bernoulli", "bernoulli_", "multinomial", "dropout"),
}


class DeviceFaultError(RuntimeError):
    """Something that works on the CPU, and would fail on a real card."""


@dataclass
class Card:
    calls: Counter = field(default_factory=Counter)
    """How often each torch function ran on the card."""
    script_batches: list = field(default_factory=list)
    """The size of each batch that a TorchScript graph ran on the card."""
    faults: list = field(default_factory=list)
    random: torch.Generator = field(default_factory=torch.Generator)

    def refuse(self, what):
        callers = [each for each in traceback.extract_stack() if "/demur" in each.filename]
        where = f" at {callers[-1].filename}:{callers[-1].lineno}" if callers else ""
        self.faults.append(what + where)
        raise DeviceFaultError(what + where)


@contextmanager
def simulated_gpu(*, bfloat16=True):
    """Without `bfloat16` it is a card as old as Turing, which a CPU simulates much faster."""
    card = Card()
    with pytest.MonkeyPatch.context() as patch, _Rules(card):
        _answer_for_the_driver(patch, card, bfloat16)
        _keep_devices_in_files(patch, card)
        _apply_in_new_threads(patch, card)
        yield card
    if card.faults:
        raise DeviceFaultError("; ".join(dict.fromkeys(card.faults)))


class _Rules(TorchFunctionMode):
    """torch suspends a mode while it runs, so in here every tensor is a plain CPU one."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _attribute(function, args[0])
        if name == "backward":
            with _NoCompiler(self.card) if _on_card(next(_tensors(args))) else nullcontext():
                return function(*args, **kwargs)
        if name in _BOOKKEEPING:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _on_card(args[0]):
            if not kwargs.get("force"):
                self.card.refuse("numpy cannot read a cuda tensor")
            return function(args[0].clone(), **kwargs)
        if name == "pin_memory":
            return args[0].clone()

        if (device := kwargs.get("device")) is None:
            on_card = self._common_device(name, args, kwargs)
        else:
            on_card, kwargs["device"] = self._names_the_card(device), "cpu"
        generator = kwargs.get("generator")
        if generator is not None and (generator.device.type == "cuda") != on_card:
            self.card.refuse(f"{name} is given a generator of another device")
        if not on_card:
            result = function(*args, **kwargs)
        else:
            result = self._run_on_card(name, function, args, kwargs)
        if name in ("as_tensor", "asarray") and not _is_at(args[0], on_card):
            result = result.clone()  # It may share its memory with the argument.
        return _mark(result) if on_card else result

    def _run_on_card(self, name, function, args, kwargs):
        self.card.calls[name] += 1
        if name in _PRODUCTS and not args[0].is_floating_point():
            self.card.refuse(f"{name} has no cuda kernel for whole numbers")
        if name == "conv2d" and torch.backends.cudnn.allow_tf32:
            args = (_as_tf32(args[0]), _as_tf32(args[1]), *args[2:])
        if name in ("matmul", "__matmul__", "bmm", "einsum") and not torch.jit.is_tracing():
            with _NoCompiler(self.card):
                return function(*args, **kwargs)
        with _drawing_from(self.card.random) if name in _RANDOM else nullcontext():
            return function(*args, **kwargs)

    def _common_device(self, name, args, kwargs):
        """Whether the call runs on the card."""
        tensors = list(_tensors((args, kwargs)))
        on_cpu = [each for each in tensors if not _on_card(each)]
        if not on_cpu or len(on_cpu) == len(tensors):
            return bool(tensors) and not on_cpu
        if name in _ACROSS_DEVICES:
            return _on_card(args[0])
        if name in ("__getitem__", "__setitem__"):
            return self._indexed_device(*args)
        changes_first = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        if (
            any(each.ndim for each in on_cpu)
            or name in _JOINS
            or (changes_first and not _on_card(tensors[0]))
        ):
            self.card.refuse(f"{name} mixes cuda and cpu tensors")
        return True

    def _indexed_device(self, tensor, index, value=None):
        """Indices may stay on the CPU. A value may cross only into a plain slice."""
        on_card, indices = _on_card(tensor), [each for each in _tensors(index) if each.ndim]
        if not on_card and any(map(_on_card, indices)):
            self.card.refuse("a cpu tensor is indexed by a cuda tensor")
        if indices and isinstance(value, Tensor) and value.ndim and _on_card(value) != on_card:
            self.card.refuse("an indexed assignment mixes cuda and cpu tensors")
        return on_card

    def _move(self, name, tensor, *args, **kwargs):
        to_card = {"cpu": False, "cuda": True}.get(name, _on_card(tensor))
        if name in ("cpu", "cuda"):
            args = ()
        elif args and isinstance(args[0], Tensor):
            to_card = _on_card(args[0])
        elif args and isinstance(args[0], str | int | torch.device):
            to_card, args = self._names_the_card(args[0]), ("cpu", *args[1:])
        if (device := kwargs.pop("device", None)) is not None:
            to_card = self._names_the_card(device)
        moved = tensor.to(*args, **kwargs)
        if to_card != _on_card(tensor):
            moved = moved.clone()
        return _mark(moved) if to_card else moved

    def _names_the_card(self, device):
        named = isinstance(device, int) or torch.device(device).type == "cuda"
        if named and torch.jit.is_tracing():
            self.card.refuse("the trace has cuda baked in, so it cannot run on a CPU")
        return named


class _NoCompiler(TorchDispatchMode):
    """torch builds its kernel for a batch of outer products with Triton and a C compiler."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.bmm.default and args[0].shape[2] == 1:
            self.card.refuse("a batch of outer products needs a C compiler")
        return function(*args, **(kwargs or {}))


def _attribute(getter, tensor):
    if not _on_card(tensor):
        return getter(tensor)
    answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
    name = getattr(getter.__self__, "__name__", "")
    # Marking on reading covers `.grad`, which the backward pass makes unseen.
    return answers[name] if name in answers else _mark(getter(tensor))


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _on_card(tensor):
    return hasattr(tensor.untyped_storage(), "on_card")


def _is_at(value, on_card):
    return (isinstance(value, Tensor) and _on_card(value)) == on_card


def _mark(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_card = True
    return result


def _as_tf32(tensor):
    """Keep 10 of the mantissa's 23 bits, and let gradients through."""
    if tensor.dtype != torch.float32 or torch.jit.is_tracing():
        return tensor
    exact = tensor.detach()
    return tensor + (((exact.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) - exact)


@contextmanager
def _drawing_from(generator):
    kept = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(kept)


class _Generator(torch.Generator):
    device = None

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.device = torch.device(device)
        return generator


def _answer_for_the_driver(patch, card, bfloat16):
    answers = {
        "is_available": True,
        "is_bf16_supported": bfloat16,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "Simulated card",
        "get_device_capability": (9, 0) if bfloat16 else (7, 5),
        "get_arch_list": ["sm_75", "sm_90"],
        "mem_get_info": (_MEMORY, _MEMORY),
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    patch.setattr(torch, "Generator", _Generator)
    for name in ("manual_seed", "manual_seed_all"):
        patch.setattr(torch.cuda, name, card.random.manual_seed)
    patch.setattr(torch.cuda, "get_rng_state", lambda *_: card.random.get_state())
    patch.setattr(torch.cuda, "set_rng_state", lambda state, *_: card.random.set_state(state))
    # As in a new process, whatever earlier tests have set.
    patch.setattr(torch.backends.cudnn, "allow_tf32", True)
    patch.setattr(torch.backends.cudnn, "benchmark", False)

    start = torch.autocast.__init__

    def autocast(self, device_type, dtype=torch.float16, enabled=True, **rest):
        if device_type == "cuda" and enabled and dtype == torch.bfloat16 and not bfloat16:
            card.refuse("this card has no bfloat16")
        start(self, "cpu", dtype, enabled, **rest)

    patch.setattr(torch.autocast, "__init__", autocast)


def _keep_devices_in_files(patch, card):
    """A saved tensor returns to its device, unless `map_location` names another."""

    def locate(storage):
        return str(CUDA) if hasattr(storage, "on_card") else None

    def restore(storage, location):
        if not location.startswith("cuda"):
            return None
        storage.on_card = True
        return storage

    known, load = torch.serialization._package_registry, torchscript.load
    patch.setattr(torch.serialization, "_package_registry", [(0, locate, restore), *known])
    patch.setattr(
        torchscript,
        "load",
        lambda file, map_location="cpu": _Script(load(file, "cpu"), map_location, card),
    )


class _Script:
    """A loaded graph. `map_location` moves its tensors, but not the devices that its code names."""

    def __init__(self, module, device, card):
        self._module, self._card, self.graph = module, card, module.graph
        self._on_card = torch.device(device).type == "cuda"

    def eval(self):
        self._module.eval()
        return self

    def __call__(self, inputs):
        if inputs.is_cuda != self._on_card:
            self._card.refuse("a TorchScript graph and its input are on different devices")
        if not self._on_card:
            return self._module(inputs)
        graph = self._module.inlined_graph
        values = [node.output() for node in graph.findAllNodes("prim::Constant")]
        if any(value.type().kind() == "DeviceObjType" and value.uses() for value in values):
            self._card.refuse("the TorchScript graph has the CPU baked in")
        self._card.script_batches.append(len(inputs))
        return {name: output.cuda() for name, output in self._module(inputs.cpu()).items()}


def _apply_in_new_threads(patch, card):
    run = threading.Thread.run

    def run_under_the_rules(thread):
        with _Rules(card):
            run(thread)

    patch.setattr(threading.Thread, "run", run_under_the_rules)


if __name__ == "__main__":
    from demur.cli import main

    with simulated_gpu():
        main()

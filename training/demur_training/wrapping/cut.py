"""Cutting any model in two after a layer.

One pass records every operation that depends on the layer's output. That record is the tail: it
can run again on other features, without the front. A skip connection that crosses the cut is
a tensor that the record holds, so every run gets the same one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten
from torch.utils.weak import WeakIdKeyDictionary

from demur.schema.errors import UsageError
from demur_training.wrapping.frozen_model import FrozenModel


@dataclass(frozen=True)
class CutBatch:
    """One batch, run through a model that is cut."""

    features: Tensor
    """With the batch as the first axis."""
    logits: Tensor
    tail: Callable[[Tensor], Tensor]
    held_bytes: int


class Cut:
    """A model, split after the layer `name`; after its first run, if it runs several times."""

    def __init__(self, model: FrozenModel, name: str) -> None:
        self.model, self.name, self._layer = model, name, model.layer(name)
        two, three = (self._record(model.probes[:count])[0].shape for count in (2, 3))
        axes = [i for i, sides in enumerate(zip(two, three, strict=True)) if len(set(sides)) > 1]
        if len(axes) != 1:
            raise UsageError(
                f"The output of {name!r} is not one for each image. Name another layer."
            )
        self._axis = axes[0]
        # An axis may hold several windows of each image.
        rows = two[self._axis] // 2
        rest = [*two[: self._axis], *two[self._axis + 1 :]]
        self.shape: Sequence[int] = [rows, *rest] if rows > 1 or not rest else rest
        halves = self(model.probes)
        if not torch.allclose(halves.tail(halves.features), model(model.probes), 1e-4, 1e-4):
            raise UsageError(f"The model cannot be cut at {name!r}. Name another layer.")

    def __call__(self, pixels: Tensor) -> CutBatch:
        raw, logits, record = self._record(pixels)
        leading = raw.movedim(self._axis, 0)

        def tail(features: Tensor) -> Tensor:
            return record.replay(features.reshape_as(leading).movedim(0, self._axis).contiguous())

        features = leading.reshape(-1, *self.shape)
        return CutBatch(features, logits, tail, record.held_bytes())

    def _record(self, pixels: Tensor) -> tuple[Tensor, Tensor, "_Record"]:
        record, taken = _Record(), list[Tensor]()

        def take(_layer: nn.Module, _inputs: object, output: object) -> object:
            leaves, structure = tree_flatten(output)
            if taken or not (isinstance(leaves[0], Tensor) and leaves[0].is_floating_point()):
                return output
            # Copies, because the model may go on to change its tensor in place.
            taken.append(leaves[0].clone())
            leaves[0] = leaves[0].clone()
            record.follow(leaves[:1])
            return tree_unflatten(leaves, structure)

        with self._layer.register_forward_hook(take), record:
            logits = self.model(pixels)
        if not record.end_at(logits):
            raise UsageError(
                f"The prediction does not depend on an output of {self.name!r}. "
                f"Try {', '.join(self.model.stages())}."
            )
        return taken[0], logits, record


@dataclass(frozen=True)
class _Slot:
    """Stands for a tensor that depends on the features. They are number 0."""

    number: int


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Any]
    arguments: list[object]
    structure: TreeSpec


class _Record(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._slots = WeakIdKeyDictionary()
        self._count = 0
        self._steps: list[_Step] = []
        self._end: _Slot | None = None

    def follow(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self._slots[tensor] = _Slot(self._count)
            self._count += 1

    def end_at(self, result: Tensor) -> bool:
        self._end = self._slots.get(result)
        return self._end is not None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        leaves, structure = tree_flatten((args, kwargs or {}))
        slots = [self._slots.get(each) if isinstance(each, Tensor) else None for each in leaves]
        if not any(slots):
            return func(*args, **kwargs or {})
        arguments = [slot or _fresh(each) for slot, each in zip(slots, leaves, strict=True)]
        result = func(*args, **kwargs or {})
        if made := _made(func, args, result):
            self._steps.append(_Step(func, arguments, structure))
            self.follow(made)
        return result

    def replay(self, features: Tensor) -> Tensor:
        assert self._end is not None
        values = [features.clone()]
        for step in self._steps:
            leaves = [
                values[each.number] if isinstance(each, _Slot) else _fresh(each)
                for each in step.arguments
            ]
            args, kwargs = tree_unflatten(leaves, step.structure)
            values += _made(step.function, args, step.function(*args, **kwargs))
        return values[self._end.number]

    def held_bytes(self) -> int:
        held = (each for step in self._steps for each in step.arguments if _can_change(each))
        return sum(each.untyped_storage().nbytes() for each in held)


def _made(function: Callable[..., Any], args: Sequence[object], result: object) -> list[Tensor]:
    written = args[0] if getattr(function, "__name__", "") == "__setitem__" else result
    return [each for each in tree_leaves(written) if isinstance(each, Tensor)]


def _can_change(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and value.ndim > 0


def _fresh(value: object) -> object:
    """Copy a recorded tensor, so that `skip += x` cannot change it for the next run."""
    return value.clone() if _can_change(value) else value

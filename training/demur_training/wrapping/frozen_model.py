"""A copy of the user's module, as a network from pixels to logits."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from difflib import get_close_matches
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from demur.bundle.probes import probe_pixels
from demur.schema.errors import ModelError, UsageError
from demur.wrapping.conventions import InputForm, OutputForm
from demur.wrapping.wrapped_model import ModelDescription


class FrozenModel(nn.Module):
    def __init__(self, module: nn.Module, declared: ModelDescription) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise UsageError(f"Pass a torch.nn.Module, not a {type(module).__name__}.")
        with torch.no_grad():  # Or a copy of TorchScript's weights would stay tied to the original.
            self.module = copy.deepcopy(module).to("cpu", torch.float32)
        for weight in self.module.parameters():  # TorchScript has no `requires_grad_`.
            weight.detach_()
        self.eval()
        self.form = declared.form
        self.probes = torch.tensor(probe_pixels(*declared.shape))
        try:
            values = self._scores(self.probes, self.form).numpy().astype(np.float64)
        except Exception as error:  # the user's code may raise anything
            raise ModelError(
                f"The model fails on its input. Check the size, layout and channels. {error}"
            ) from error
        self.output = OutputForm.of(values, classes=len(declared.classes), kind=declared.output)

    def forward(self, pixels: Tensor, form: InputForm | None = None) -> Tensor:
        scores, output = self._scores(pixels, form or self.form), self.output
        scores = scores * torch.tensor(output.scale) + torch.tensor(output.offset)
        return scores.log() if output.logarithm else scores

    def layer(self, name: str) -> nn.Module:
        layers: dict[str, nn.Module] = dict(self.module.named_modules(remove_duplicate=False))
        if not name or name not in layers:
            close = get_close_matches(name, layers) or self.stages()
            raise UsageError(f"The model has no layer {name!r}. Try {', '.join(close)}.")
        return layers[name]

    def stages(self) -> list[str]:
        """The model's blocks with weights, in the order in which they run, without its head."""
        calls: list[str] = []
        with ExitStack() as hooks:
            for name, layer in self.module.named_modules():
                note = partial(lambda name, *_: calls.append(name), name)
                hooks.enter_context(layer.register_forward_hook(note))
            self(self.probes)

        def blocks(parent: nn.Module, prefix: str) -> Iterator[str]:
            for child_name, child in parent.named_children():
                name = prefix + child_name
                inside = sum(call.startswith(f"{name}.") for call in calls)
                if name not in calls or inside > len(calls) / 2:  # a list, or most of the model
                    yield from blocks(child, f"{name}.")
                elif any(weight.ndim > 1 for weight in child.parameters()):
                    yield name

        if len(found := sorted(blocks(self.module, ""), key=calls.index)) < 2:
            raise ModelError(
                "The model has no submodule with weights before its last. Name the layer for "
                "CUPID, or export the model to ONNX and wrap that file."
            )
        return found[:-1]

    def inputs(self, pixels: Tensor, form: InputForm) -> Tensor:
        inputs = pixels.float()
        if form.channels != "rgb":
            inputs = inputs @ torch.tensor(form.mixing.tolist())
        mean, std = (torch.tensor(each[: form.depth]) for each in (form.mean, form.std))
        inputs = (inputs / 255 - mean) / std
        return inputs.permute(0, 3, 1, 2).contiguous() if form.layout == "nchw" else inputs

    def _scores(self, pixels: Tensor, form: InputForm) -> Tensor:
        inputs = self.inputs(pixels, form)
        # Of a tuple, a dict or a transformers output, the first tensor is the prediction.
        first = next(each for each in tree_leaves(self.module(inputs)) if isinstance(each, Tensor))
        return first.reshape(pixels.shape[0], -1)

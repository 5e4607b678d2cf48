"""Files of weights, as training tools write them. No pickled code runs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.serialization import _is_torchscript_zip

from demur.schema.errors import ModelError
from demur.text import some_of
from demur_training.model import inert_pickle

USE_PYTHON = "Load the model yourself, and pass it to demur_training.wrap."
_IN_A_FOLDER = ("model*.safetensors", "pytorch_model*.bin")
# The attributes in which a pickled module keeps its weights, and what torch.compile adds.
_NO_PART_OF_A_NAME = re.compile(r"\b(_modules|_parameters|_buffers|_orig_mod)\.")
# Where Lightning, timm, OpenMMLab and others keep their settings.
_SETTINGS = ("hyper_parameters", "hparams", "args", "config", "meta", "dataset_meta")
_AVERAGED = re.compile(r"(\b|_)ema(\b|_)")
_DEEPEST = 40
_TIMM_NAMES = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.query": "attn.qkv",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


@dataclass(frozen=True)
class WeightFile:
    path: Path
    tensors: dict[str, Tensor]
    """Every tensor, under the dotted path that leads to it."""
    settings: dict[str, Any]
    """What else it holds, at its top and where tools keep their settings."""

    @classmethod
    def read(cls, path: Path) -> Self:
        saved = _load(path)
        if not (tensors := dict(_tensors_in(saved, "", set()))):
            raise ModelError(f"{path} is not a state_dict. Save the model's state_dict().")
        settings = dict(saved)
        for key in _SETTINGS:
            if isinstance(inner := settings.get(key), Mapping):
                settings = {**inner, **settings}
        return cls(path, tensors, settings)

    def networks(self, first: str, *others: str) -> list[str]:
        """The prefix of each network that has weights of these names."""
        named = (name for name in self.tensors if f".{name}".endswith(f".{first}"))
        ends = [name.removesuffix(first) for name in named]
        ends = [each for each in ends if all(each + other in self.tensors for other in others)]
        found = sorted(ends, key=len)
        return [each for i, each in enumerate(found) if not each.startswith(tuple(found[:i]))]

    def prefix(self, *names: str) -> str | None:
        """Of several networks, the moving average is the one that timm and others evaluate."""
        found = self.networks(*names)
        if len(found := [each for each in found if _AVERAGED.search(each)] or found) > 1:
            raise ModelError(
                f"{self.path} holds several networks, under {some_of(found)}. Save the "
                "state_dict() of the one that you mean, or check --backbone."
            )
        return found[0] if found else None

    def shared_prefix(self) -> str:
        """What comes before the name of every layer."""
        layers = [name.split(".")[:-1] for name, each in self.tensors.items() if each.ndim > 1]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*layers, strict=False))
        return "".join(f"{parts[0]}." for parts in shared)

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


def weight_files(path: Path) -> list[Path]:
    """The file itself, or a downloaded model's weights, which may come in several shards."""
    found = (sorted(path.glob(pattern)) for pattern in _IN_A_FOLDER)
    if files := [path] if path.is_file() else next(filter(None, found), None):
        return files
    raise ModelError(f"There is no file {path / 'model.safetensors' if path.is_dir() else path}.")


def is_torchscript(file: Path) -> bool:
    """By torch's own test, so that `torch.load` cannot run what passed for weights."""
    with suppress(RuntimeError, ValueError, OSError), file.open("rb") as stream:
        return bool(_is_torchscript_zip(torch._C.PyTorchFileReader(stream)))
    return False


def _load(file: Path) -> Any:
    if is_torchscript(file):
        raise ModelError(f"{file} is a TorchScript model, not weights. Wrap it without --backbone.")
    with file.open("rb") as stream:
        head = stream.read(9)
    try:
        if head[4:] == b"\0\0\0\0{":
            return load_file(file)
        if head.startswith(b"PK\x03\x04"):
            return torch.load(file, "cpu", pickle_module=inert_pickle, weights_only=False)
        return torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        raise ModelError(
            f"{file} is damaged, or is neither safetensors nor torch weights. demur runs no "
            "pickled code: save the model's state_dict(), or export it to ONNX."
        ) from error


def _tensors_in(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """An optimiser's state is left out, since its keys are numbers."""
    if isinstance(value, Tensor) and path:
        yield _NO_PART_OF_A_NAME.sub("", path)[:-1], value
    elif isinstance(value, Mapping) and id(value) not in seen and path.count(".") < _DEEPEST:
        seen.add(id(value))
        for key, inner in value.items():
            if isinstance(key, str):
                yield from _tensors_in(inner, f"{path}{key}.", seen)


def with_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename DINOv2's weights as `transformers` saves them. Any others stay as they are."""
    if "embeddings.mask_token" not in weights:
        return weights
    renamed = {}
    for name, weight in weights.items():
        if ".query." in name:
            parts = [name.replace("query", part) for part in ("query", "key", "value")]
            weight = torch.cat([weights[part] for part in parts])
        elif re.search(r"\.(key\.|value\.|mask_token)", name):
            continue
        for pattern, replacement in _TIMM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = weight
    return renamed

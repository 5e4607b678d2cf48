"""Files of weights: safetensors or plain torch. No pickled code runs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from demur.schema.errors import ModelError

_FILE = "model.safetensors"
_NESTED_UNDER = ("state_dict", "model_state_dict", "model")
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


def download(repository: str) -> Path:
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's errors share no base
        raise ModelError(
            f"Cannot download {repository} from the Hugging Face Hub. Offline, fetch its {_FILE} "
            f"on another machine, and give it with --weights. {error}"
        ) from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """`path` may also be a downloaded model's folder."""
    file = path / _FILE if path.is_dir() else path
    if not file.is_file():
        raise ModelError(f"There is no file {file}.")
    saved: Any
    try:
        if file.suffix.casefold() == ".safetensors":
            saved = load_file(file)
        else:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        raise ModelError(
            f"{file} is neither safetensors nor plain torch weights. demur runs no pickled code: "
            "save the model's state_dict()."
        ) from error
    if isinstance(saved, Mapping):
        saved = next((saved[k] for k in _NESTED_UNDER if isinstance(saved.get(k), Mapping)), saved)
    if not isinstance(saved, Mapping) or not all(isinstance(v, Tensor) for v in saved.values()):
        raise ModelError(f"{file} is not a state_dict. Save the model's state_dict().")
    # DataParallel and torch.compile put these before every name.
    return {k.removeprefix("module.").removeprefix("_orig_mod."): v for k, v in saved.items()}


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

"""Tells a name on the Hugging Face Hub from a path."""

import re
from pathlib import Path

_PREFIX = re.compile(r"^(hf[-_]hub:|hf://|https://huggingface\.co/)")
_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w.-]+)?")
_FILES = (".onnx", ".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar")


def without_hub(name: str) -> str:
    """
    >>> without_hub("hf-hub:timm/resnet18.a1_in1k"), without_hub("hf://facebook/dinov2-small")
    ('timm/resnet18.a1_in1k', 'facebook/dinov2-small')
    """
    return _PREFIX.sub("", name).removesuffix("/")


def is_hub_name(name: str) -> bool:
    """What looks like a mistyped path is not sent to the Hub."""
    found = _NAME.fullmatch(name)
    is_plain = found and not Path(found[1]).exists() and not name.lower().endswith(_FILES)
    return bool(is_plain or _PREFIX.match(name))

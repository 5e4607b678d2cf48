"""An image classifier that knows when to say no.

What this module exports is the public API. Everything below it may move.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# ONNX Runtime reports usage to its maker unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from demur.progress import Progress
from demur.schema.answer import Answer
from demur.schema.errors import (
    DatasetError,
    DemurError,
    ImageError,
    ModelError,
    OverloadedError,
    RiskError,
    UsageError,
)

if TYPE_CHECKING:
    from demur.client import AsyncClient, Client, UnreachableError
    from demur.loading.model import Model, load
    from demur.schema.explanation import Explanation
    from demur.schema.upscaled import Upscaled
    from demur.workflows.adapt import adapt
    from demur.workflows.calibrate import calibrate
    from demur.workflows.evaluate import evaluate
    from demur.workflows.wrap import wrap

__all__ = [
    "Answer",
    "AsyncClient",
    "Client",
    "DatasetError",
    "DemurError",
    "Explanation",
    "ImageError",
    "Model",
    "ModelError",
    "OverloadedError",
    "Progress",
    "RiskError",
    "UnreachableError",
    "Upscaled",
    "UsageError",
    "adapt",
    "calibrate",
    "evaluate",
    "load",
    "wrap",
]

# Imported on first use, so that the server can size thread pools before NumPy starts them.
_LAZY = {"Model": "demur.loading.model", "load": "demur.loading.model"}
_LAZY |= dict.fromkeys(("AsyncClient", "Client", "UnreachableError"), "demur.client")
_LAZY |= {name: f"demur.workflows.{name}" for name in ("adapt", "calibrate", "evaluate", "wrap")}
_LAZY |= {"Explanation": "demur.schema.explanation", "Upscaled": "demur.schema.upscaled"}


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'demur' has no attribute {name!r}")

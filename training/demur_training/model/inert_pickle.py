"""A pickle module for `torch.load` that builds tensors and plain data, and runs nothing else.

Checkpoints often hold a tool's own objects beside the weights. Each becomes a dict of its state.
"""

import pickle
from collections import OrderedDict
from typing import Any

from torch._utils import _rebuild_tensor


class Inert(dict[Any, Any]):
    """Stands for any class or function that a pickle names."""

    def __init__(self, *arguments: object) -> None:
        super().__init__()

    def __setstate__(self, state: object) -> None:
        self.update(state if isinstance(state, dict) else {})

    def append(self, item: object) -> None:
        pass


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        # New functions and classes each time, since a pickle can set attributes on them.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *layout: _rebuild_tensor(*layout[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Inert", (Inert,), {})

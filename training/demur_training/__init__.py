"""Trains, exports and certifies demur models. Needs the `train` extra."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from demur_training.workflows.train import train
    from demur_training.workflows.wrap import wrap

__all__ = ["train", "wrap"]


def __getattr__(name: str) -> object:
    # On first use, so that `demur --help` can list this package's commands without torch.
    if name in __all__:
        return getattr(import_module(f"demur_training.workflows.{name}"), name)
    raise AttributeError(f"module 'demur_training' has no attribute {name!r}")

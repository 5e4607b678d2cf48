"""What a wrapped model expects as input, and what it returns."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from demur.schema.arrays import Floats
from demur.schema.errors import UsageError

Layout: TypeAlias = Literal["nchw", "nhwc"]
ChannelOrder: TypeAlias = Literal["rgb", "bgr", "grey"]
OutputKind: TypeAlias = Literal["logits", "probabilities"]

_MIXING = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.array([[0.299], [0.587], [0.114]])}
# Added before the logarithm. 1 - p is only good to 1e-7, and must give the same logit everywhere.
_FLOOR, _COMPLEMENT_FLOOR = 1e-30, 1e-3
_TOTALS = (1, 100, 255)  # Probabilities, percentages and bytes.


@dataclass(frozen=True, kw_only=True)
class InputForm:
    """The model reads `(pixels @ mixing / 255 - mean) / std`, in `layout`."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    layout: Layout = "nchw"
    channels: ChannelOrder = "rgb"

    def __post_init__(self) -> None:
        for option, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, 3) or (self.depth == 1 and len(set(values)) > 1):
                raise UsageError(f"{option} takes one number, or one for each channel.")
            if not all(math.isfinite(value) and abs(value) <= 1 for value in values):
                raise UsageError(
                    f"{option} is on the 0 to 1 scale, and got {_joined(values)}. "
                    "Divide values for the 0 to 255 scale by 255."
                )
        if min(self.std) <= 0:
            raise UsageError(f"--std must be above 0, and got {_joined(self.std)}.")

    @property
    def mixing(self) -> Floats:
        return _MIXING[self.channels]

    @property
    def depth(self) -> int:
        return int(self.mixing.shape[1])

    @property
    def is_scaled(self) -> bool:
        return (set(self.mean), set(self.std)) != ({0}, {1})

    def flags(self) -> str:
        """
        >>> InputForm(mean=(0.5,), std=(0.5,), channels="bgr").flags()
        '--channels bgr --mean 0.5 --std 0.5'
        """
        return f"--channels {self.channels} --mean {_joined(self.mean)} --std {_joined(self.std)}"


@dataclass(frozen=True)
class OutputForm:
    """The logits are `values * scale + offset`, or the logarithm of that."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]
    logarithm: bool

    @classmethod
    def of(cls, values: Floats, *, classes: int, kind: OutputKind) -> Self:
        """Check what the model returned for a few images, a row each, against what is declared."""
        width = values.shape[1]
        if not fits_classes(width, classes):
            raise UsageError(
                f"The model returns {width:,} values an image, but there are {classes:,} classes. "
                "List all of the model's classes, in its order, with --classes."
            )
        sums = values.sum(axis=1) * (width > 1 and (values >= 0).all())
        total = next((each for each in _TOTALS if np.allclose(sums, each, rtol=0.01)), None)
        if kind == "logits" and total:
            raise UsageError(f"The model's outputs add up to {total}. Pass --output probabilities.")
        if kind == "logits":
            return cls((1.0,) if width > 1 else (0.0, 1.0), (0.0,), logarithm=False)
        if not (total or ((values >= 0) & (values <= 1)).all()):
            raise UsageError("The model's outputs are not between 0 and 1. Pass --output logits.")
        if width > 1:
            return cls((1.0,), (_FLOOR,), logarithm=True)
        return cls((-1.0, 1.0), (1 + _COMPLEMENT_FLOOR, _COMPLEMENT_FLOOR), logarithm=True)


def fits_classes(width: int, classes: int) -> bool:
    """A model of two classes may have one output, which speaks for the second."""
    return width == classes or (width, classes) == (1, 2)


def _joined(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)

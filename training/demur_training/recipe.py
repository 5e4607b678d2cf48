"""Everything that decides the weights, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

SMALL = "small"
"""The built-in backbone."""
MIN_DEPTH = 2
"""The quality head needs an early layer beside the last."""
Augmentation: TypeAlias = Literal["flips", "upright"]
Pooling: TypeAlias = Literal["centre", "whole"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    methods: tuple[str, ...]
    backbone: str
    shape: tuple[int, int]
    """The input's height and width."""
    epochs: int
    augment: Augmentation = "upright"
    seed: int = 0
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Keyword arguments for each method, by its name."""
    weights: Path | None = None
    """A pretrained backbone's weights, in place of the downloaded ones."""
    freeze: bool = False
    depth: int | None = None
    pooling: Pooling | None = None
    """None leaves this, or the depth, to be chosen from the data."""
    last_blocks: int | None = None
    learning_rate: float | None = None

    @property
    def pretrained(self) -> bool:
        return self.backbone != SMALL

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained and not self.freeze

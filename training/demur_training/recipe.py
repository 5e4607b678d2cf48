"""Everything that decides the weights, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

SMALL = "small"
"""The built-in backbone."""
Augmentation: TypeAlias = Literal["flips", "upright"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    methods: tuple[str, ...]
    backbone: str
    size: int
    epochs: int
    augment: Augmentation = "upright"
    seed: int = 0
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Keyword arguments for each method, by its name."""

"""The one interface behind which every method trains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from torch import Tensor, nn

from demur.schema.arrays import Ints, Outputs
from demur_training.model.frozen import FrozenTrunk
from demur_training.model.trunk import Features, Trunk

Tensors: TypeAlias = dict[str, Tensor]


@dataclass(frozen=True)
class Setup:
    """What a method is built from. It may adapt the trunk, but does not keep it."""

    trunk: Trunk
    class_counts: Sequence[int]
    """Training images of each class."""
    alone: bool
    """Alone, a method has its paper's sizes. Beside others it is narrower."""

    @property
    def classes(self) -> int:
        return len(self.class_counts)


@dataclass(frozen=True)
class Step:
    """One training batch."""

    features: Features
    labels: Tensor
    outliers: Features | None
    progress: float
    """From 0 to 1 over the run."""


class Method(nn.Module):
    """A head, a loss, and an optional step after the weights are frozen.

    A subclass takes `(setup, *, options...)`; `--set method.option=value` reaches those options.
    """

    classifies: ClassVar[bool] = True
    """Whether it has a loss that trains the backbone to tell the classes apart."""
    trains_logits: ClassVar[bool] = False
    """Whether that loss trains the trunk's own classifier."""
    reads_logits: ClassVar[bool] = False
    needs_outliers: ClassVar[bool] = False
    scored_as: ClassVar[str | None] = None
    """The entry of `demur.scores.METHODS` that reads its outputs, if not its own name."""
    head_options: Mapping[str, object] | None = None
    """If set, `demur.heads` fits its head of this name with them, once the network is exported."""

    def forward(self, features: Features) -> Tensors:
        """The graph outputs, by name."""
        return {}

    def loss(self, step: Step) -> Tensors:
        """The term "loss" is minimised; any others are only logged."""
        raise NotImplementedError

    def adjust(self, trunk: Trunk, tune: Outputs, labels: Ints) -> None:
        """Make a last change to the trunk, given the network's outputs on the tune images."""

    def fit_frozen(self, frozen: FrozenTrunk) -> None:
        """Fit what can only be fitted once the trunk no longer changes."""

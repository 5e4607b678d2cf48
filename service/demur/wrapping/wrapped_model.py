"""The one interface behind which an ONNX file and a torch module are wrapped."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import Encoder
from demur.progress import Progress
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import UsageError
from demur.schema.manifest import Fit, Preprocessing
from demur.wrapping.class_order import StatedClasses
from demur.wrapping.conventions import InputForm, OutputKind


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """The model's classes, input and output, as the user describes them."""

    classes: Sequence[str]
    shape: tuple[int, int]
    """The height and the width of its input."""
    form: InputForm
    output: OutputKind

    def __post_init__(self) -> None:
        if len(set(self.classes)) < max(len(self.classes), 2):
            raise UsageError(
                f"The classes are {', '.join(self.classes)}. Name at least two, each once, in "
                "--classes."
            )

    def preprocessing(self, fit: Fit) -> Preprocessing:
        height, width = self.shape
        return Preprocessing(size=height, width=None if width == height else width, fit=fit)


class WrappedModel(Protocol):
    takes_either_layout: bool
    notes: Sequence[str]
    """For the model card, once the encoder is made."""

    def guesses(self, pixels: Pixels, form: InputForm) -> Ints:
        """The model's own predictions, if its input were made as `form` says."""

    def encoder(self, fit: LabelledImages, *, seed: int, progress: Progress) -> Encoder: ...


@dataclass(frozen=True)
class SuppliedModel:
    """A model as it was handed in, with what it says of itself."""

    open: Callable[[ModelDescription], WrappedModel]
    classes: StatedClasses | None = None
    flags: Mapping[str, str] = field(default_factory=dict)
    """The `channels` and the `std` that it asks for, as they are typed."""

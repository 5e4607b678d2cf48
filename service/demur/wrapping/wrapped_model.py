"""The one interface behind which an ONNX file and a torch module are wrapped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from demur.datasets.labelled import LabelledImages
from demur.encoders.encoder import Encoder
from demur.progress import Progress
from demur.schema.arrays import Ints, Pixels
from demur.schema.errors import UsageError
from demur.schema.manifest import Fit, Preprocessing, Scaling
from demur.wrapping.beside import Origin
from demur.wrapping.class_order import StatedClasses
from demur.wrapping.conventions import InputForm, OutputKind
from demur.wrapping.stated_input import StatedInput


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """The model's classes, input and output, as its files and the user describe them."""

    classes: Sequence[str]
    shape: tuple[int, int]
    """The height and the width of its input."""
    form: InputForm
    output: OutputKind
    fit: Fit = "resize"
    scaling: Scaling | None = None
    scale_is_assumed: bool = False
    """Neither the user nor the files of these very weights gave the mean and std."""

    def __post_init__(self) -> None:
        if len(set(self.classes)) < max(len(self.classes), 2):
            raise UsageError(
                f"The classes are {', '.join(self.classes)}. Name at least two, each once, in "
                "--classes."
            )

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing.for_shape(self.shape, fit=self.fit, scaling=self.scaling)

    def flags(self) -> str:
        """The flags that describe this input."""
        flags = f"--size {self.shape[0]}x{self.shape[1]} --fit {self.fit}"
        if own := self.scaling:
            flags += f" --resize {own.height}x{own.width} --interpolation {own.interpolation}"
        return f"{flags} --layout {self.form.layout} {self.form.flags()}"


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
    input: StatedInput = field(default_factory=StatedInput)
    origin: Origin = field(default_factory=dict)

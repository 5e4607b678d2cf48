"""`bundle.json`: everything about a stored model but its arrays."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from demur.schema.answer import Guarantee, Unit
from demur.schema.arrays import Bools

FORMAT_VERSION = 1

Precision: TypeAlias = Literal["float32", "int8"]
Fit: TypeAlias = Literal["resize", "crop"]
Share: TypeAlias = Annotated[float, Field(gt=0, lt=1)]
# One plain name, so that a manifest cannot point outside its folder.
FileName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Preprocessing(Record):
    """How a file becomes the graph's uint8 RGB input. Normalisation is inside the graph."""

    size: Annotated[int, Field(gt=0, le=4096)] | None
    """Side of the square input. None keeps each image's own size."""
    fit: Fit = "resize"
    """`resize` stretches the whole picture; `crop` takes its central square."""
    window: tuple[float, float] | None = None
    """The values of a high-bit-depth image that map to 0 and 255. None is the full range."""


class Sources(Record):
    """Which method supplies each top-level field of the Answer."""

    probabilities: str
    selection: str
    uncertainty: str | None
    ood: str | None
    deferral: str | None
    """The score behind the critical gate."""


class Gates(Record):
    """An image whose score is above a gate is not accepted. None is no gate."""

    ood: float | None
    quality: float | None
    critical: float | None


class Tuning(Record):
    """Every choice made on the tune split. Frozen before calibration data is read."""

    sources: Sources
    temperature: Annotated[float, Field(gt=0)]
    gates: Gates
    candidates: tuple[float, ...]
    """Selection thresholds, strictest first."""
    contest: dict[str, dict[str, float]]
    """For each source, how every contender did on the tune split."""


class Certificate(Record):
    """At most `risk` of the images accepted at `threshold` are misclassified."""

    risk: Share
    confidence_level: Share
    critical_risk: Share | None
    unit: Unit
    threshold: float
    units: int
    accepted: int
    errors: int
    critical_units: int
    critical_misses: int

    @property
    def accept_rate(self) -> float:
        return self.accepted / self.units

    def guarantee(self) -> Guarantee:
        return Guarantee(**self.model_dump(include=set(Guarantee.model_fields)))


class Calibration(Record):
    """What the calibration split showed."""

    unit: Unit
    class_counts: tuple[int, ...]
    certificates: tuple[Certificate, ...]
    """Lowest risk first."""
    set_level: Share
    set_threshold: float
    """A class is in the prediction set if its probability is at least this."""


class Graph(Record):
    """One ONNX graph with the thresholds and certificates that belong to it."""

    file: FileName
    tuning: Tuning
    calibration: Calibration


class Policy(Record):
    """What the site asked to have certified."""

    risk: Share = 0.01
    critical: tuple[str, ...] = ()
    critical_risk: Share | None = None

    def critical_mask(self, classes: Sequence[str]) -> Bools:
        return np.array([name in self.critical for name in classes])


class Inventory(Record):
    """What the manifests of all tasks hold."""

    torchscript: FileName | None
    """The float32 graph as TorchScript, which shares its certificates."""
    salt: str
    """Mixed into the hashes of the images and groups that the model has seen."""
    provenance: dict[str, JsonValue]
    """How the model was made, for its card. Serving reads none of it."""
    files: dict[FileName, str]
    """SHA-256 of every other file in the bundle."""


class _Classifier(Record):
    """A class of its own, so that these fields come first in the file."""

    format_version: Literal[1] = 1
    task: Literal["classify"] = "classify"
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    preprocessing: Preprocessing
    methods: tuple[str, ...]
    policy: Policy
    graphs: dict[Precision, Graph]


class Manifest(Inventory, _Classifier):
    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if "float32" not in self.graphs:
            raise ValueError("there is no float32 graph")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class name is repeated")
        if unknown := set(self.policy.critical) - set(self.classes):
            raise ValueError(f"critical classes {sorted(unknown)} are not among the classes")
        return self


class MapScale(Record):
    """Grey level g of a map's PNG stands for `low * (high / low) ** (g / 255)`."""

    low: Annotated[float, Field(gt=0)]
    high: Annotated[float, Field(gt=0)]


class MapScales(Record):
    aleatoric: MapScale
    epistemic: MapScale


class UpscaleGraph(Record):
    file: FileName
    ood_gate: float
    """An image is flagged if the mean of its epistemic map is above this."""
    map_scales: MapScales


class UpscaleManifest(Inventory):
    """A super-resolution model. It has no classes and no certificates."""

    format_version: Literal[1] = 1
    task: Literal["upscale"] = "upscale"
    scale: Annotated[int, Field(ge=2, le=8)]
    reach: Annotated[int, Field(ge=0, le=64)]
    """How many input pixels away an input pixel can still change the outputs."""
    preprocessing: Preprocessing
    graphs: Annotated[dict[Precision, UpscaleGraph], Field(max_length=1)]

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        if "float32" not in self.graphs:
            raise ValueError("there is no float32 graph")
        return self

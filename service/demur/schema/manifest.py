"""`bundle.json`: everything about a stored model but its arrays."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal, Self, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from demur.schema.answer import OTHER, Call, Guarantee, TriageGuarantee, Unit
from demur.schema.arrays import Bools

FORMAT_VERSION: Final = 2
"""Format 2 only adds fields with defaults: triage, strata, series and the label `other`."""
BY_LABEL = "label"
"""As `Policy.strata`: each predicted class is a stratum."""

Precision: TypeAlias = Literal["float32", "int8"]
Fit: TypeAlias = Literal["resize", "crop"]
Share: TypeAlias = Annotated[float, Field(gt=0, lt=1)]
# One plain name, so that a manifest cannot point outside its folder.
FileName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]


def _with_float32(graphs: dict[str, object]) -> dict[str, object]:
    if "float32" not in graphs:
        raise ValueError("there is no float32 graph")
    return graphs


def _is_none(value: object) -> bool:
    return value is None


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Preprocessing(Record):
    """How a file becomes the graph's uint8 RGB input. Normalisation is inside the graph."""

    size: Annotated[int, Field(gt=0, le=4096)] | None
    """The input's height, and its width unless `width` is set. None keeps each image's size."""
    width: Annotated[int, Field(gt=0, le=4096)] | None = Field(
        default=None, exclude_if=lambda each: each is None
    )
    fit: Fit = "resize"
    """`resize` stretches the whole picture; `crop` takes its centre."""
    window: tuple[float, float] | None = None
    """The values of a high-bit-depth image that map to 0 and 255. None is the full range."""

    @property
    def shape(self) -> tuple[int, int]:
        """The input's height and width, where they are fixed."""
        assert self.size is not None
        return self.size, self.width or self.size

    def turned(self) -> Self:
        """For a picture that is fitted on its side, and turned upright afterwards."""
        if self.width is None:
            return self
        return self.model_copy(update={"size": self.width, "width": self.size})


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


class BoundCount(Record):
    """One bound's test: `failures` among `units` calibration units, against a rate of `level`."""

    level: Share
    failures: int
    units: int


class Certificate(Record):
    """Bounds that hold together at `threshold`.

    The first is that at most `risk` of the accepted images are misclassified. It and the critical
    bound have fields of their own, which `of` and `bounds` map from and to the list.
    """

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
    other_bounds: dict[str, BoundCount] = Field(default={}, exclude_if=lambda each: not each)
    strata: "dict[str, Certificate] | None" = Field(default=None, exclude_if=_is_none)
    """The certified strata, whose own thresholds decide. The other fields then describe them
    together, and `threshold` is their strictest."""
    stratum: str | None = Field(default=None, exclude_if=_is_none)
    """Its name, if it is one of those."""
    image_accept_rate: float | None = Field(default=None, exclude_if=_is_none)
    """With groups: the share accepted of all calibration images, not of one from each group."""
    mean_frames: float | None = Field(default=None, exclude_if=_is_none)
    """Of a certificate for series, whose `threshold` is the margin to stop at."""

    @classmethod
    def of(cls, bounds: Mapping[str, BoundCount], **fields: Any) -> Self:
        others = dict(bounds)
        errors, misses = others.pop("errors"), others.pop("critical_misses", None)
        fields |= {"risk": errors.level, "errors": errors.failures, "accepted": errors.units}
        return cls(
            critical_risk=misses.level if misses else None,
            critical_misses=misses.failures if misses else 0,
            critical_units=misses.units if misses else 0,
            other_bounds=others,
            **fields,
        )

    @property
    def bounds(self) -> dict[str, BoundCount]:
        """Every bound that was tested, by name. Errors come first."""
        own = {"errors": BoundCount(level=self.risk, failures=self.errors, units=self.accepted)}
        if self.critical_risk is not None:
            own["critical_misses"] = BoundCount(
                level=self.critical_risk, failures=self.critical_misses, units=self.critical_units
            )
        return own | self.other_bounds

    @property
    def accept_rate(self) -> float:
        return self.accepted / self.units

    @property
    def expected_accept_rate(self) -> float:
        """What traffic should show, which counts images."""
        return self.accept_rate if self.image_accept_rate is None else self.image_accept_rate

    def guarantee(self) -> Guarantee:
        bounds = {name: count.model_dump() for name, count in self.bounds.items()}
        fields = self.model_dump(include=set(Guarantee.model_fields))
        return Guarantee.model_validate(fields | {"bounds": bounds})


class TriageRule(Record):
    """Thresholds on the summed probability of the critical classes. None is a side that failed."""

    clear_below: float | None
    urgent_above: float | None
    confidence_level: Share
    """With which both bounds hold together."""
    unit: Unit
    bounds: dict[str, BoundCount]
    """Of the certified sides."""
    critical_calls: dict[Call, int]
    """What the critical calibration units were called."""
    safe_calls: dict[Call, int]

    def guarantee(self) -> TriageGuarantee:
        levels = {name: count.level for name, count in self.bounds.items()}
        return TriageGuarantee(
            miss_risk=levels.get("triage_misses"),
            false_alarm_risk=levels.get("false_alarms"),
            confidence_level=self.confidence_level,
            unit=self.unit,
        )


class Calibration(Record):
    """What the calibration split showed."""

    unit: Unit
    class_counts: tuple[int, ...]
    certificates: tuple[Certificate, ...]
    """Lowest risk first."""
    set_level: Share
    set_threshold: float
    """A class is in the prediction set if its probability is at least this."""
    other_count: int = 0
    """Units labelled `other`, which belong to no class."""
    group_size: Annotated[float, Field(ge=1)] = 1
    """How many images an image's group has, on average."""
    triage: TriageRule | None = None
    series_certificates: tuple[Certificate, ...] = ()

    def class_mix(self, classes: Sequence[str]) -> dict[str, int]:
        others = {OTHER: self.other_count} if self.other_count else {}
        return dict(zip(classes, self.class_counts, strict=True)) | others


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
    false_alarm_risk: Share | None = None
    """None asks for no triage."""
    strata: str | None = None
    """BY_LABEL, or the column of the data whose values a request names as its source."""
    stratum_names: tuple[str, ...] = ()
    series: Annotated[int, Field(ge=1)] | None = None
    """The most frames that a series may take."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The strata that a request has to choose among."""
        return () if self.strata == BY_LABEL else self.stratum_names

    def critical_mask(self, classes: Sequence[str]) -> Bools:
        return np.array([name in self.critical for name in classes])


class BaseManifest(Record):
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
    """A classifier's own fields, kept in a base class so that they come first in the file."""

    format_version: Literal[1, 2] = FORMAT_VERSION
    task: Literal["classify"] = "classify"
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    preprocessing: Preprocessing
    methods: tuple[str, ...]
    policy: Policy
    graphs: Annotated[dict[Precision, Graph], AfterValidator(_with_float32)]


class Manifest(BaseManifest, _Classifier):
    @property
    def wrapped(self) -> bool:
        """Whether it was trained elsewhere. Older bundles show it by having no train split."""
        splits = self.provenance.get("splits")
        only_heads = isinstance(splits, dict) and "plugin" in splits and "train" not in splits
        return bool(self.provenance.get("wrapped", only_heads))

    @model_validator(mode="after")
    def _check_references(self) -> Self:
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


class UpscaleManifest(BaseManifest):
    """A super-resolution model. It has no classes and no certificates."""

    format_version: Literal[1] = 1
    task: Literal["upscale"] = "upscale"
    scale: Annotated[int, Field(ge=2, le=8)]
    reach: Annotated[int, Field(ge=0, le=64)]
    """How many input pixels away an input pixel can still change the outputs."""
    preprocessing: Preprocessing
    graphs: Annotated[
        dict[Precision, UpscaleGraph], Field(max_length=1), AfterValidator(_with_float32)
    ]

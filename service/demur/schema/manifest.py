"""`bundle.json`: everything about a stored model but its arrays."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, Literal, Self, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from demur.schema.answer import OTHER, Call, Unit
from demur.schema.arrays import Bools, Ints

FORMAT_VERSION: Final = 3
"""`bundle/migrations.py` reads the earlier ones."""
BY_LABEL = "label"
"""As `Policy.strata`: each predicted class is a stratum."""

Precision: TypeAlias = Literal["float32", "int8"]
RuleName: TypeAlias = Literal["label", "triage"]
Fit: TypeAlias = Literal["resize", "crop"]
Interpolation: TypeAlias = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
"""Pillow's filters, in the order of their numbers."""
Side: TypeAlias = Annotated[int, Field(gt=0, le=4096)]
Share: TypeAlias = Annotated[float, Field(gt=0, lt=1)]
# One plain name, so that a manifest cannot point outside its folder.
FileName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]


def _with_float32(graphs: dict[str, object]) -> dict[str, object]:
    if "float32" not in graphs:
        raise ValueError("there is no float32 graph")
    return graphs


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Scaling(Record):
    """How a wrapped model's own tool scales a picture, before it cuts the input from the centre."""

    height: Side
    width: Side
    """The picture is stretched to this size, or under `crop` keeps its shape and covers it."""
    interpolation: Interpolation
    rounds_down: bool = False
    """transformers rounds half a pixel of margin down, and torchvision to the even number."""


class Preprocessing(Record):
    """How a file becomes the graph's uint8 RGB input. Normalisation is inside the graph."""

    size: Side | None
    """The input's height, and its width unless `width` is set. None keeps each image's size."""
    width: Side | None = None
    fit: Fit = "resize"
    """`resize` stretches the whole picture; `crop` takes its centre."""
    window: tuple[float, float] | None = None
    """The values of a high-bit-depth image that map to 0 and 255. None is the full range."""
    scaling: Scaling | None = Field(default=None, exclude_if=lambda scaling: scaling is None)
    """None is demur's own resize rule."""

    @classmethod
    def for_shape(cls, shape: tuple[int, int], **fields: Any) -> Self:
        height, width = shape
        return cls(size=height, width=None if width == height else width, **fields)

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
    guess: str | None = None
    """Of grades: `likeliest` or `median`. None, where nothing was chosen, is the likeliest."""


class Scale(Record):
    """Ordered grades, by the classes' numbers."""

    ranks: tuple[int, ...]
    """Each class's grade, counted from 0."""
    within: int = 0

    def too_far(self, guesses: Ints, labels: Ints) -> Bools:
        """Which guesses are errors. The label after the last, `other`, is far from all."""
        ranks = np.array([*self.ranks, 2 * len(self.ranks) + self.within])
        far: Bools = abs(ranks[guesses] - ranks[labels]) > self.within
        return far

    def too_far_from(self, guesses: Ints) -> Bools:
        """With a further axis: the classes that would make each guess an error."""
        return self.too_far(guesses[..., None], np.arange(len(self.ranks)))


class Gates(Record):
    """An image whose score is above a gate is not accepted. None is no gate."""

    ood: float | None
    quality: float | None
    critical: float | None


class Veto(Record):
    """Where the appearance distance passes `limit`, the OOD score is at least `score`, plus
    `slope` times the excess."""

    limit: float
    score: float
    slope: float


class Tuning(Record):
    """Every choice made on the tune split, and the gates, which calibration may have moved."""

    sources: Sources
    temperature: Annotated[float, Field(gt=0)]
    gates: Gates
    candidates: tuple[float, ...]
    """Selection thresholds, strictest first."""
    contest: dict[str, dict[str, float]]
    """For each source, how every contender did on the tune split."""
    scale: Scale | None = None
    """The policy's, which the guess and the selection score were chosen for."""
    veto: Veto | None = None


class BoundCount(Record):
    """One bound's test: `failures` among `units` calibration units, against a rate of `level`."""

    level: Share
    failures: int
    units: int


class Scope(Record):
    """Which decisions a claim is about."""

    rule: RuleName
    series: bool = False
    """Whether the rule decides whole series, and not single images."""
    risk: Share | None = None
    """Labels are certified at several risks, and a request chooses among them."""
    stratum: str | None = None
    """None is all the units together."""


class Claim(Scope):
    """Bounds that hold together on a rule's decisions.

    With strata, each stratum's claim has the cuts. The claim on all the units then has none, so
    a unit that is in no certified stratum gets no decision.
    """

    cuts: dict[str, float]
    """Where the rule decides, by name: `accept_from`; or `clear_below` and `urgent_above`."""
    bounds: dict[str, BoundCount]
    unit: Unit
    units: int
    within: int = 0
    """Of labels: how many grades one may be off, and be no error."""
    # The rest describes the calibration split, and no decision depends on it.
    image_accept_rate: float | None = None
    """With groups: the share accepted of all the images, not of one from each group."""
    mean_frames: float | None = None
    critical_calls: dict[Call, int] = {}
    """What triage called the critical units."""
    safe_calls: dict[Call, int] = {}


Certified: TypeAlias = Mapping[str | None, Claim]
"""Claims that hold together: under None the one on all the units, then each stratum's."""


class Shortfall(Scope):
    """What was tested and not certified."""

    reason: str


class Calibration(Record):
    """What the calibration split showed."""

    unit: Unit
    class_counts: tuple[int, ...]
    claims: tuple[Claim, ...]
    shortfalls: tuple[Shortfall, ...]
    set_level: Share
    set_threshold: float
    """A class is in the prediction set if its probability is at least this."""
    other_count: int = 0
    """Units labelled `other`, which belong to no class."""
    group_size: Annotated[float, Field(ge=1)] = 1
    """How many images an image's group has, on average."""
    may_grow: bool = False
    """The sample was an audit export, so its test may be repeated as it grows."""
    labels_differ: bool = False
    """Some series had images of several classes, so series are certified for triage alone."""

    def certified(self, rule: RuleName, *, series: bool = False) -> list[Certified]:
        """One rule's claims, in sets that hold together. The lowest risk comes first."""
        by_risk: dict[float, dict[str | None, Claim]] = {}
        for each in self.claims:
            if (each.rule, each.series) == (rule, series):
                by_risk.setdefault(each.risk or 0, {})[each.stratum] = each
        return [by_risk[risk] for risk in sorted(by_risk)]

    def in_force(self, rule: RuleName, risk: float = 1, *, series: bool = False) -> Certified:
        """The set with the largest risk at or below `risk`. It is empty if there is none."""
        sets = reversed(self.certified(rule, series=series))
        return next((each for each in sets if (each[None].risk or 0) <= risk), {})

    def class_mix(self, classes: Sequence[str]) -> dict[str, int]:
        others = {OTHER: self.other_count} if self.other_count else {}
        return dict(zip(classes, self.class_counts, strict=True)) | others


class Graph(Record):
    """One ONNX graph with the thresholds and certificates that belong to it."""

    file: FileName
    tuning: Tuning
    calibration: Calibration
    version: str | None = None
    """Kept from an earlier format. Otherwise `Bundle.version` works it out."""


class Policy(Record):
    """What the site asked to have certified."""

    risk: Share = 0.01
    critical: tuple[str, ...] = ()
    critical_risk: Share | None = None
    false_alarm_risk: Share | None = None
    """None asks for no triage."""
    strata: str | None = None
    """BY_LABEL, or the column of the data whose values a request names as its site (`source`)."""
    stratum_names: tuple[str, ...] = ()
    series: Annotated[int, Field(ge=1)] | None = None
    """The most frames that a series may take."""
    grades: tuple[str, ...] = ()
    """All the classes from the lowest grade up, if they are ordered."""
    within: Annotated[int, Field(ge=0)] = 0
    """A label is an error only if it is more than this many grades from the truth."""

    @property
    def sites(self) -> tuple[str, ...]:
        """The strata that a request has to choose among."""
        return () if self.strata == BY_LABEL else self.stratum_names

    def critical_mask(self, classes: Sequence[str]) -> Bools:
        return np.array([name in self.critical for name in classes])

    def scale(self, classes: Sequence[str]) -> Scale | None:
        """None unless the classes are ordered. `other` may follow them."""
        ranks = tuple(self.grades.index(name) for name in classes[: len(self.grades)])
        return Scale(ranks=ranks, within=self.within) if ranks else None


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


class Manifest(BaseManifest):
    format_version: Literal[3] = FORMAT_VERSION
    task: Literal["classify"] = "classify"
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    preprocessing: Preprocessing
    methods: tuple[str, ...]
    policy: Policy
    graphs: Annotated[dict[Precision, Graph], AfterValidator(_with_float32)]

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("a class name is repeated")
        if unknown := set(self.policy.critical) - set(self.classes):
            raise ValueError(f"critical classes {sorted(unknown)} are not among the classes")
        if (self.policy.grades or self.policy.within) and (
            sorted(self.policy.grades) != sorted(self.classes)
        ):
            raise ValueError("the grades are not the classes")
        if any(
            each.tuning.scale != self.policy.scale(self.classes) for each in self.graphs.values()
        ):
            raise ValueError("a graph was tuned for other grades than the policy's")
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

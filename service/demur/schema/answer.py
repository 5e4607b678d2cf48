"""The Answer: what demur says about one image. What no head of a model supplies is null."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from demur.schema.errors import Problem

Action: TypeAlias = Literal["accept", "retake", "refer"]
Call: TypeAlias = Literal["clear", "unsure", "urgent"]
SeriesAction: TypeAlias = Literal["accept", "more", "refer"]
Unit: TypeAlias = Literal["image", "group"]

OTHER = "other"
"""The true label of an image that belongs to none of a model's classes."""


class Document(BaseModel):
    # Unknown fields are kept, so an older client reads a newer server's answer whole.
    model_config = ConfigDict(frozen=True, extra="allow")


class Decision(Document):
    action: Action
    abstain: bool
    reasons: list[str] = Field(
        description="All that apply; an open set. Today: poor_quality, out_of_distribution, "
        "low_confidence, critical_class_doubt, uncertified."
    )


class PredictionSet(Document):
    labels: list[str] = Field(description="Most probable first.")
    level: float = Field(description="Share of images, on average, whose set holds the truth.")


class ClassUncertainty(Document):
    c: float = Field(description="C_k: this class's part of the epistemic uncertainty.")
    rho: float = Field(description="rho_k: third-order over second-order term of C_k.")
    reliable: bool | None = Field(description="rho < 0.3; null with fewer than five samples.")


class CriticalUncertainty(Document):
    c_max: float = Field(description="The largest C_k among the critical classes.")
    cbec: float = Field(description="Doubt across the boundary between safe and critical classes.")


class Uncertainty(Document):
    """In nats and from one source; `total` is the sum of the other two."""

    source: str
    total: float
    aleatoric: float
    epistemic: float
    per_class: dict[str, ClassUncertainty] | None
    critical: CriticalUncertainty | None


class OutOfDistribution(Document):
    source: str
    flag: bool
    score: float = Field(description="Higher is more foreign.")
    threshold: float
    p_value: float = Field(description="Share of calibration images at least this foreign.")


class Quality(Document):
    """The quality head's three probabilities, and whether its gate stopped the image."""

    flag: bool
    known: float
    spoilt: float
    foreign: float


class Selection(Document):
    source: str
    score: float = Field(description="Higher is safer to answer.")
    threshold: float | None = Field(description="Null without a certificate.")
    sync: float | None
    smp: float


class CertifiedBound(Document):
    """At most a share `level` fail. Calibration found `failures` among `units`."""

    level: float
    failures: int
    units: int


class Grade(Document):
    """Where the image lies among ordered grades."""

    mean: float = Field(description="The expected grade, counting the lowest as 0. Not certified.")
    low: str | None = Field(description="The lowest truth for which `label` is no error.")
    high: str | None = Field(description="The highest. Both are null unless it is accepted.")


class Guarantee(Document):
    """A bound on the average over accepted images, not on any one of them."""

    risk: float
    confidence_level: float
    critical_risk: float | None
    unit: Unit
    accepted: int = Field(description="Calibration units that the rule accepted.")
    errors: int = Field(description="How many of those were wrong.")
    stratum: str | None = Field(
        default=None, description="With strata: the class or source that `risk` holds within."
    )
    within: int = Field(
        default=0, description="A label is wrong if it is more than this many grades off."
    )
    bounds: dict[str, CertifiedBound] = Field(
        default={}, description="Every bound that holds together, by name."
    )


class TriageGuarantee(Document):
    """A side that could not be certified is null, and its call is never made."""

    miss_risk: float | None = Field(description="Highest share of critical images called clear.")
    false_alarm_risk: float | None = Field(description="Highest share of the rest called urgent.")
    confidence_level: float
    unit: Unit
    stratum: str | None = Field(default=None, description="The site that the bounds hold within.")
    bounds: dict[str, CertifiedBound] = Field(
        default={}, description="Every bound that holds together, by name."
    )


class Triage(Document):
    """Whether the image is of a critical class. Certified apart from `label`."""

    call: Call = Field(description="A foreign or spoilt image is always unsure.")
    score: float = Field(description="The summed probability of the critical classes.")
    guarantee: TriageGuarantee


class Answer(Document):
    id: str
    model: str
    version: str = Field(description="A hash of the graph and the thresholds.")
    label: str | None = Field(description="Null unless the image is accepted.")
    decision: Decision
    best_guess: str = Field(description="Not certified.")
    confidence: float = Field(description="The probability of `best_guess`. Not certified.")
    probabilities: dict[str, float]
    probabilities_source: str
    prediction_set: PredictionSet
    uncertainty: Uncertainty | None
    ood: OutOfDistribution | None
    quality: Quality | None
    selection: Selection
    guarantee: Guarantee | None
    methods: dict[str, dict[str, float]] = Field(
        description="Each method's own scores, in its own units."
    )
    why: list[str] = Field(
        default=[], description="Each of `decision.reasons` as a sentence. The wording may change."
    )
    triage: Triage | None = Field(
        default=None, description="Null without critical classes, or in an older bundle."
    )
    grade: Grade | None = Field(default=None, description="Null unless the classes are ordered.")
    review_case: str | None = Field(
        default=None, description="Its case's id, if it needs a person and was stored for review."
    )


class Failure(BaseModel):
    """In a batch, the place of an image that could not be answered."""

    error: Problem


class Batch(BaseModel):
    results: list[Answer | Failure]


class SeriesDecision(Document):
    action: SeriesAction = Field(description="The first that is not `more` is final.")
    abstain: bool
    reasons: list[str] = Field(description="As in an Answer's decision.")


class SeriesTriage(Triage):
    """Whether any image of the series is of a critical class."""

    score: float = Field(description="The highest score of a frame that is not gated, or 0.")
    final: bool = Field(description="Until this is true, the call is unsure. Send more frames.")


class SeriesVerdict(Document):
    """One decision for the frames of a track or a lesion."""

    label: str | None = Field(description="Null unless the series is accepted.")
    decision: SeriesDecision
    frames: int = Field(description="How many frames were read.")
    margin: float | None = Field(description="The best class's lead; null with no usable frame.")
    guarantee: Guarantee | None = Field(description="A bound on the average over accepted series.")
    triage: SeriesTriage | None = Field(
        default=None, description="It goes on reading frames after the label is final."
    )
    grade: Grade | None = Field(
        default=None, description="Of the usable frames that the label was decided on."
    )


class SeriesAnswer(SeriesVerdict):
    answers: list[Answer] = Field(description="Of those frames. Act on none of their labels.")

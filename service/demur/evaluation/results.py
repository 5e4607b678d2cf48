"""What an evaluation found: the document behind `demur evaluate`, its JSON and its reports."""

from typing import Literal, TypeAlias

from demur.schema.answer import Action, Call, Unit
from demur.schema.manifest import Precision, Record

Verdict: TypeAlias = Literal["confirmed", "consistent", "contradicted", "not_independent"]
Weight: TypeAlias = Literal["stop", "more", "note"]
Kind: TypeAlias = Literal["images", "series"]


class Rate(Record):
    """`count` of `total` images. The bound counts only one drawn image of each group."""

    count: int
    total: int
    share: float | None
    """None if there are no images to count."""
    unit_count: int
    unit_total: int
    upper_bound: float
    """One-sided and exact, at 95%, from `unit_count` of `unit_total`."""
    group_share: float
    """The share when each group counts once, by all its images."""
    trials: float
    """How many independent cases `group_share` is as good as. Approximate."""
    estimated: bool
    """The share and the bound are of all images at another class mix. The bound is approximate."""


class Estimate(Record):
    """A figure on all images, with an approximate two-sided 95% interval that allows for groups."""

    value: float
    low: float
    high: float


class DecisionMix(Record):
    actions: dict[Action, float]
    reasons: dict[str, float]
    """The share of all images for which each reason is given. One image may have several."""


class Figures(Record):
    """What became of some cases: all of them, or a class, a stratum or a subgroup."""

    images: int
    """Or series, where those are the cases."""
    units: int
    accuracy: float | None
    """Exact best guesses, without `other`. A share is None if there is nothing to count."""
    answered: float | None
    calls: dict[Call, float | None]
    """Empty without triage."""
    bounds: dict[str, Rate]
    verdict: Verdict | None
    """Whether these cases alone prove their claim. None if they have none of their own."""


class ClassFigures(Figures):
    name: str
    critical: bool
    false_labels: Rate
    """Among the cases accepted under this label."""


class RuleFigures(Figures):
    """Under one set of claims: labels at one risk, or triage."""

    risk: float | None
    mean_frames: float | None
    strata: dict[str, Figures]


class RocPoint(Record):
    sensitivity: float
    specificity: float


class TriageFigures(RuleFigures):
    prevalence: float
    """The share of critical cases."""
    sensitivity: Estimate | None
    """With `specificity` and `npv`, of the test that is negative if the call is clear."""
    specificity: Estimate | None
    npv: Estimate | None
    urgent_sensitivity: Estimate | None
    """With `urgent_specificity` and `ppv`, of the test that is positive if it is urgent."""
    urgent_specificity: Estimate | None
    ppv: Estimate | None
    auroc: Estimate | None
    roc: list[RocPoint]
    """By the score alone, with no gate."""


class Served(Figures):
    """Single images or whole series, as they are served, with the bounds of every rule."""

    kind: Kind
    risk: float | None
    """The certificate behind all but `certificates`. None if there is none."""
    certificates: list[RuleFigures]
    triage: TriageFigures | None
    classes: list[ClassFigures]
    subgroups: dict[str, dict[str, Figures]]
    series: "Served | None" = None
    """The same of each group, replayed as one series."""

    @property
    def labels(self) -> RuleFigures | None:
        return next((each for each in self.certificates if each.risk == self.risk), None)

    @property
    def rules(self) -> dict[str, RuleFigures]:
        parts = {"labels": self.labels, "triage": self.triage}
        return {name: part for name, part in parts.items() if part}

    @property
    def named_subgroups(self) -> dict[str, Figures]:
        columns = self.subgroups.items()
        return {f"{name} = {value}": each for name, of in columns for value, each in of.items()}

    @property
    def parts(self) -> "list[Served]":
        """Series come first, because a model that has them is meant for them."""
        return [self.series, self] if self.series else [self]


class Concern(Record):
    kind: str
    weight: Weight
    """Whether it stops a signature, asks for more data, or is for the signer to accept."""
    message: str


class SignOff(Record):
    """What to do with the model, given this data."""

    action: Literal["sign", "do_not_sign", "get_more"]
    more: int | None
    """With `get_more`, about how many further `unit` would settle it if the model is sound."""
    unit: Literal["images", "groups", "series"]
    headline: str
    message: str


class DataIdentity(Record):
    name: str
    fingerprint: str
    """A hash of the labels and of the pixels as the model reads them, in any order."""


class CoveragePoint(Record):
    coverage: float
    risk: float


class DeferralResult(Record):
    """One score alone defers images whose guess is safe, as the critical gate does."""

    ausc: float
    miss_rate_at_80: float
    """The share of all critical images that is missed when 80% of the safe guesses are kept."""


class SetResult(Record):
    level: float
    coverage: float
    mean_size: float


class Separation(Record):
    auroc: float
    fpr95: float


class OodResult(Record):
    images: int
    seen: int
    served: Separation | None
    """By the score behind the OOD gate. None if the model has none."""
    by_method: dict[str, Separation]
    decisions: DecisionMix
    """With strata by source, as from the source whose threshold is loosest."""
    cleared: float | None


class Evaluation(Served):
    model: str
    version: str
    precision: Precision
    data: DataIdentity
    unit: Unit
    seen: int
    """Images that the model was fitted or tuned on, or whose group it was."""
    calibration_images: int | None
    """Images that it was certified on, or whose group it was. None if that is not recorded."""
    balanced_accuracy: float
    """Like the figures down to `brier`, and the prediction sets, it leaves out `other`."""
    estimates: dict[str, Estimate]
    """The two accuracies; where the bundle allows, `equal_priors` and `critical_auroc` too."""
    within: int
    """A label is an error if it is more grades off than this. Accuracy counts exact guesses."""
    kappa: Estimate | None = None
    """Of ordered grades, as `mean_grade_error` is: with quadratic weights, of the rounded mean."""
    mean_grade_error: Estimate | None = None
    ece: float
    brier: float
    aurc: float
    ausc: float
    risk_coverage: list[CoveragePoint]
    """By the selection score alone, with no gate."""
    prediction_sets: SetResult
    decisions: DecisionMix
    deferral: dict[str, DeferralResult]
    """Critical misses by deferral score. Empty without critical images."""
    ood: dict[str, OodResult]

    @property
    def seen_in_all_sets(self) -> int:
        return self.seen + sum(each.seen for each in self.ood.values())


class Comparison(Record):
    """Two models on the same images, image by image."""

    old: Evaluation
    images: int
    fixed: int
    """Best guesses that were wrong and are now right."""
    broken: int
    p_value: float
    """McNemar's exact two-sided test that both are equally accurate, on one image a group."""
    newly_accepted: int
    newly_withheld: int
    relabelled: int
    """Accepted by both, under different labels."""


class AtClassMix(Served):
    """Estimates that assume that no class changes in look. Nothing here is certified."""

    mix: dict[str, float]
    decisions: DecisionMix


class Findings(Evaluation):
    against: Comparison | None
    prevalence: AtClassMix | None
    left_out: dict[str, int]
    """How many images or rows were not used, by a phrase that says why."""
    warnings: list[Concern]
    """The gravest first."""
    sign_off: SignOff

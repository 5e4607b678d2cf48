"""What an evaluation found: the document behind `demur evaluate`, its JSON and its reports."""

from typing import Any, Literal, TypeAlias

from demur.schema.answer import Action, Call, Unit
from demur.schema.manifest import Precision, Record

Verdict: TypeAlias = Literal["confirmed", "consistent", "contradicted", "not_independent"]


def by_bound(figures: dict[str, Any]) -> dict[str, Any]:
    """A result's `bounds`, and the two fields that repeat the first two of them."""
    return {"bounds": figures} | {name: figures.get(name) for name in ("errors", "critical_misses")}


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


class Estimate(Record):
    """A figure on all images, with an approximate two-sided 95% interval that allows for groups."""

    value: float
    low: float
    high: float


class DecisionMix(Record):
    actions: dict[Action, float]
    reasons: dict[str, float]
    """The share of all images for which each reason is given. One image may have several."""


class StratumResult(Record):
    images: int
    answered: float | None
    """The share that gets a label; or for triage, a call other than unsure."""
    bounds: dict[str, Rate]
    errors: Rate | None
    critical_misses: Rate | None
    verdict: Verdict | None
    """None if it is not certified, and so gets no decision."""


class RiskResult(Record):
    """Labels at one certified risk."""

    risk: float
    answered: float
    bounds: dict[str, Rate]
    errors: Rate
    critical_misses: Rate | None
    verdict: Verdict
    """Whether these images alone prove the certificate's bounds, disprove one, or do neither."""
    strata: dict[str, StratumResult]


class Screening(Record):
    """Triage at one class mix. A figure is None if there is no image to count it on."""

    prevalence: float
    """The share of critical images."""
    calls: dict[Call, float]
    shares: dict[str, float | None]
    """Of each certified bound's failures."""
    sensitivity: Estimate | None
    """With `specificity` and `npv`, of the test that is negative if the call is clear."""
    specificity: Estimate | None
    npv: Estimate | None
    urgent_sensitivity: Estimate | None
    """With `urgent_specificity` and `ppv`, of the test that is positive if it is urgent."""
    urgent_specificity: Estimate | None
    ppv: Estimate | None


class RocPoint(Record):
    sensitivity: float
    specificity: float


class TriageResult(Screening):
    bounds: dict[str, Rate]
    verdict: Verdict | None
    """None if neither side is certified."""
    strata: dict[str, StratumResult]
    critical_calls: dict[Call, int]
    safe_calls: dict[Call, int]
    auroc: Estimate | None
    roc: list[RocPoint]
    """By the score alone, with no gate."""


class ClassResult(Record):
    name: str
    critical: bool
    images: int
    recall: float | None
    answered: float | None
    errors: Rate
    """Among the accepted images of this class."""
    false_labels: Rate
    """Among the images accepted under this label."""
    missed: int
    """How many images of a critical class were accepted under a safe label."""
    calls: dict[Call, int] | None
    bounds: dict[str, Rate]
    """Within this class."""


class Subgroup(Record):
    """The served rule on the images that share one value of a column."""

    images: int
    units: int
    accuracy: float | None
    answered: float
    cleared: float | None
    bounds: dict[str, Rate]
    errors: Rate
    critical_misses: Rate | None


class SeriesResult(RiskResult):
    """The stopping rule at one certified risk. Its rates, and every `images`, count series."""

    mean_frames: float
    classes: list[ClassResult]
    subgroups: dict[str, dict[str, Subgroup]]


class Concern(Record):
    """A reason not to sign that no verdict shows."""

    kind: str
    message: str


class DataIdentity(Record):
    name: str
    fingerprint: str
    """A hash of the labels and of the pixels as the model reads them, in any order."""
    left_out: int
    """Images that were not used, because the model had met them or their groups."""


class CoveragePoint(Record):
    coverage: float
    risk: float


class DeferralResult(Record):
    """Deferring by one score alone, with no gate."""

    ausc: float
    miss_rate_at_80: float
    """Of the critical images kept at 80% coverage, the share given a safe label."""
    critical_deferred_at_80: float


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


class Evaluation(Record):
    model: str
    version: str
    precision: Precision
    data: DataIdentity
    images: int
    unit: Unit
    units: int
    seen: int
    """Images that the model was fitted or tuned on, or whose group it was."""
    calibration_images: int | None
    """Images that it was certified on, or whose group it was. None if that is not recorded."""
    risk: float | None
    """The certificate behind `decisions`, `classes` and `ood`. None if there is none."""
    critical_risk: float | None
    series_risk: float | None
    accuracy: float
    """Like the figures down to `brier`, and the prediction sets, it leaves out `other`."""
    balanced_accuracy: float
    estimates: dict[str, Estimate]
    """The two above; where the bundle allows, `equal_priors` and `critical_auroc` too."""
    ece: float
    brier: float
    aurc: float
    ausc: float
    risk_coverage: list[CoveragePoint]
    """By the selection score alone, with no gate."""
    prediction_sets: SetResult
    certificates: list[RiskResult]
    triage: TriageResult | None
    series: list[SeriesResult]
    series_triage: TriageResult | None
    decisions: DecisionMix
    classes: list[ClassResult]
    deferral: dict[str, DeferralResult]
    """Critical misses by deferral score. Empty without critical images."""
    ood: dict[str, OodResult]
    subgroups: dict[str, dict[str, Subgroup]]
    warnings: list[Concern]

    @property
    def served(self) -> RiskResult | None:
        return next((each for each in self.certificates if each.risk == self.risk), None)

    @property
    def served_series(self) -> SeriesResult | None:
        return next((each for each in self.series if each.risk == self.series_risk), None)

    @property
    def served_bounds(self) -> dict[str, Rate]:
        """The rate of every bound that is claimed of single images."""
        labels = self.served.bounds if self.served else {}
        return labels | (self.triage.bounds if self.triage else {})

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """On each decision that is certified and could be checked."""
        return {name: part.verdict for name, part in self.checked.items() if part.verdict}

    @property
    def checked(self) -> dict[str, RiskResult | TriageResult]:
        """What was found of each decision as it is served, by the decision's name."""
        parts = {"labels": self.served, "series": self.served_series, "triage": self.triage}
        parts["triage of series"] = self.series_triage
        return {name: part for name, part in parts.items() if part}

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


class ReweightedRisk(Record):
    risk: float
    answered: float
    bounds: dict[str, float | None]
    errors: float | None
    upper_bound: float
    """On `errors`: one-sided and approximate, at 95%, from one image a group."""
    critical_misses: float | None


class Reweighted(Record):
    """Estimates for another class mix. Nothing here is certified."""

    mix: dict[str, float]
    accuracy: float
    certificates: list[ReweightedRisk]
    series: list[ReweightedRisk]
    decisions: DecisionMix
    false_labels: dict[str, float | None]
    """The error rate among the images accepted under each label."""
    triage: Screening | None

    def at(self, risk: float | None) -> ReweightedRisk | None:
        return next((each for each in self.certificates if each.risk == risk), None)

    def series_at(self, risk: float | None) -> ReweightedRisk | None:
        return next((each for each in self.series if each.risk == risk), None)

    def served_bounds(self, risk: float | None) -> dict[str, float | None]:
        served = self.at(risk)
        return (served.bounds if served else {}) | (self.triage.shares if self.triage else {})


class Findings(Evaluation):
    against: Comparison | None
    prevalence: Reweighted | None = None

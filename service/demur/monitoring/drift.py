"""The drift verdict for one batch of unlabelled images."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from demur.claims.binomial import lower_bound
from demur.evaluation.advice import Step, on_drift
from demur.inference.classifier import Classifier
from demur.inference.task import AnswerDict
from demur.policy.drift import LOW_P_VALUE, WINDOW
from demur.schema.errors import DatasetError, UsageError

Cause: TypeAlias = Literal["unfamiliar_images", "class_mix"]


class Shares(BaseModel):
    now: float
    calibration: float


class ClassShares(Shares):
    low: float
    high: float
    """A share outside `low` to `high` is drift."""


class DriftReport(BaseModel):
    model: str
    version: str
    verdict: Literal["quiet", "drift", "too_few_images"]
    causes: list[Cause]
    images: int
    low_p_share: float = Field(description="Share of images with an OOD p-value of 0.05 or less.")
    limit: float = Field(description="The highest such share that is not drift.")
    flag_rate: float = Field(description="Share of images that the OOD gate stopped.")
    stop_rate: float = Field(description="Share that it or the quality gate stopped.")
    accept_rate: Shares
    class_mix: dict[str, ClassShares] = Field(description="Each class's share of the best guesses.")
    next_step: Step | None = Field(description="What will help, once there are labels.")
    advice: str | None = Field(description="The same in words.")


def measure_drift(
    classifier: Classifier, answers: Iterable[AnswerDict], *, model: str, site: str | None = None
) -> DriftReport:
    """`model` is as the user named it."""
    info, certificate = classifier.info, classifier.terms().certificate
    if certificate and site:
        certificate = (certificate.strata or {}).get(site)
    if site is None and (sites := classifier.policy.sites):
        raise UsageError(
            f"{info.name} is certified for each {info.strata} apart. Name one with --source: "
            f"{', '.join(sites)}."
        )
    if classifier.ood_reference is None:
        raise UsageError(
            f"{info.name} has no out-of-distribution score, which drift is measured with. "
            "Check it with labels instead: demur audit."
        )
    guesses: Counter[str] = Counter()
    low = flagged = stopped = accepted = 0
    for answer in answers:
        guesses[answer["best_guess"]] += 1
        low += answer["ood"]["p_value"] <= LOW_P_VALUE
        flagged += answer["ood"]["flag"]
        stopped += answer["ood"]["flag"] or bool(answer["quality"] and answer["quality"]["flag"])
        accepted += answer["decision"]["action"] == "accept"
    if not (images := guesses.total()):
        raise DatasetError("None of the files could be read as an image.")
    limit = classifier.drift_limit(site=site)
    mix = {
        name: ClassShares(now=guesses[name] / images, calibration=usual, low=low_end, high=high_end)
        for name, (usual, low_end, high_end) in classifier.class_mix(site=site).items()
    }
    causes: list[Cause] = []
    if images >= WINDOW and low / images > limit:
        causes.append("unfamiliar_images")
    if images >= WINDOW and any(not each.low <= each.now <= each.high for each in mix.values()):
        causes.append("class_mix")
    expected = certificate.expected_accept_rate if certificate else 0.0
    step, words = on_drift(model, stopped=stopped / images, unfamiliar=low / images)
    # A small site need not collect 500 images to hear that the model knows hardly any of them.
    has_advice = causes or lower_bound(successes=flagged, units=images) > 0.5
    return DriftReport(
        model=info.name,
        version=info.version,
        verdict="too_few_images" if images < WINDOW else "drift" if causes else "quiet",
        causes=causes,
        images=images,
        low_p_share=low / images,
        limit=limit,
        flag_rate=flagged / images,
        stop_rate=stopped / images,
        accept_rate=Shares(now=accepted / images, calibration=expected),
        class_mix=mix,
        next_step=step if has_advice else None,
        advice=words if has_advice else None,
    )

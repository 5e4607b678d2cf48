"""A model's claims as users read them: in an Answer's guarantee, and in the model's description."""

from typing import Any, Self

from pydantic import Field

from demur.schema.answer import Call, CertifiedBound, Document, Guarantee, Unit
from demur.schema.manifest import Certified, Claim

CONFIDENCE = 0.95


def claim_for(claims: Certified, stratum: str | None) -> Claim | None:
    """The claim whose cuts decide a unit of this stratum."""
    return claims.get(stratum) or claims.get(None)


def guarantee(claims: Certified, claim: Claim) -> dict[str, Any]:
    """The fields of a Guarantee. The bounds that a stratum shares are in the claim on all units."""
    bounds = {
        name: each.model_dump() for name, each in (claims[None].bounds | claim.bounds).items()
    }
    return {
        "risk": claim.risk,
        "confidence_level": CONFIDENCE,
        "critical_risk": bounds.get("critical_misses", {}).get("level"),
        "unit": claim.unit,
        "accepted": bounds["errors"]["units"],
        "errors": bounds["errors"]["failures"],
        "stratum": claim.stratum,
        "within": claim.within,
        "bounds": bounds,
    }


def triage_guarantee(claim: Claim) -> dict[str, Any]:
    """The fields of a TriageGuarantee. A claim with no cuts makes no call, and promises nothing."""
    bounds = {name: each.model_dump() for name, each in claim.bounds.items() if claim.cuts}
    return {
        "miss_risk": bounds.get("triage_misses", {}).get("level"),
        "false_alarm_risk": bounds.get("false_alarms", {}).get("level"),
        "confidence_level": CONFIDENCE,
        "unit": claim.unit,
        "stratum": claim.stratum,
        "bounds": bounds,
    }


class Certificate(Guarantee):
    """What is certified of labels at one risk, and what calibration found."""

    threshold: float = Field(description="For a series, its margin. With strata, the strictest.")
    units: int
    critical_units: int
    critical_misses: int
    strata: "dict[str, Certificate] | None" = Field(default=None, description="The certified ones.")
    image_accept_rate: float | None = Field(
        default=None, description="With groups: the share accepted of all calibration images."
    )
    mean_frames: float | None = None

    @classmethod
    def of(cls, claims: Certified, stratum: str | None = None) -> Self:
        claim, misses = claims[stratum], claims[None].bounds.get("critical_misses")
        strata = {n: cls.of(claims, n) for n in claims if n is not None and stratum is None}
        thresholds = [each.threshold for each in strata.values()] or [claim.cuts["accept_from"]]
        return cls(
            **guarantee(claims, claim),
            **claim.model_dump(include={"units", "image_accept_rate", "mean_frames"}),
            threshold=max(thresholds),
            critical_units=misses.units if misses else 0,
            critical_misses=misses.failures if misses else 0,
            strata=strata or None,
        )

    @property
    def accept_rate(self) -> float:
        return self.accepted / self.units

    @property
    def expected_accept_rate(self) -> float:
        """What traffic should show, which counts images."""
        return self.accept_rate if self.image_accept_rate is None else self.image_accept_rate


class TriageCertificate(Document):
    """Cuts on the summed probability of the critical classes, and what calibration found."""

    clear_below: float | None = Field(default=None, description="Null if nothing is called clear.")
    urgent_above: float | None = None
    confidence_level: float = CONFIDENCE
    unit: Unit
    bounds: dict[str, CertifiedBound] = Field(description="Of the certified sides.")
    critical_calls: dict[Call, int]
    safe_calls: dict[Call, int]
    strata: "dict[str, TriageCertificate] | None" = Field(
        default=None, description="Each site's own. Only these then have cuts."
    )

    @classmethod
    def of(cls, claims: Certified, stratum: str | None = None) -> Self:
        claim = claims[stratum]
        strata = {n: cls.of(claims, n) for n in claims if n is not None and stratum is None}
        fields = claim.model_dump(include={"unit", "bounds", "critical_calls", "safe_calls"})
        return cls.model_validate(fields | claim.cuts | {"strata": strata or None})

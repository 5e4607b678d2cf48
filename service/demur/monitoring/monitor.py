"""The live monitor: what the labels of a growing random sample say of each certified bound."""

from collections.abc import Iterable
from typing import Self, TypeAlias

from pydantic import BaseModel, Field

from demur.claims.outcomes import Outcomes
from demur.claims.sequential import Reading, read_monitor
from demur.policy.checks import checks, limits_of
from demur.schema.manifest import Certified
from demur.schema.model_info import ModelInfo

Readings: TypeAlias = dict[tuple[str | None, str], Reading]
"""By stratum, which is None for all the images, and by bound."""


class Monitor(BaseModel):
    model: str
    version: str
    refuted: bool = Field(description="Whether any of the bounds below is.")
    within: int = Field(description="A label is wrong if it is more than this many grades off.")
    risk: Reading | None = Field(description="Wrong labels. Null if only triage is certified.")
    critical: Reading | None = Field(
        description="Misses, among truly critical images. Null without a critical bound."
    )
    bounds: dict[str, Reading] = Field(description="Every bound on single images, by name.")
    strata: dict[str, dict[str, Reading]] = Field(description="Each stratum's own bounds.")

    @classmethod
    def of(cls, info: ModelInfo, found: Iterable[Readings]) -> Self:
        by_stratum: dict[str | None, dict[str, Reading]] = {}
        for readings in found:
            for (stratum, bound), reading in readings.items():
                by_stratum.setdefault(stratum, {})[bound] = reading
        refuted = any(r.verdict == "refuted" for s in by_stratum.values() for r in s.values())
        bounds = by_stratum.pop(None, {})
        named = {"risk": bounds.get("errors"), "critical": bounds.get("critical_misses")}
        return cls(
            model=info.name,
            version=info.version,
            within=info.within,
            refuted=refuted,
            bounds=bounds,
            strata=by_stratum,
            **named,
        )


def read_claims(claims: Certified, outcomes: Outcomes) -> Readings:
    return {
        (each.stratum, each.bound): read_monitor(each.marks, level=each.level, delta=each.delta)
        for each in checks(limits_of(claims), outcomes)
    }

"""The claims that a request is answered under."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from demur.policy.triage import call
from demur.schema.certificates import Certificate, claim_for, guarantee, triage_guarantee
from demur.schema.manifest import Certified


@dataclass(frozen=True)
class Terms:
    """Many requests share one, so that their guarantees are written out once."""

    labels: Certified
    triage: Certified
    site: str | None
    strata: Sequence[str | None]
    """The stratum that each best guess falls in: the site, or the class itself."""

    @cached_property
    def certificate(self) -> Certificate | None:
        """Of labels, in all the strata together."""
        return Certificate.of(self.labels) if self.labels else None

    @cached_property
    def by_guess(self) -> list[tuple[float | None, dict[str, Any] | None]]:
        """For each class, the cut from which it is accepted and its guarantee, or else None."""
        claims = (claim_for(self.labels, stratum) for stratum in self.strata)
        return [
            (each.cuts["accept_from"], guarantee(self.labels, each))
            if each and each.cuts
            else (None, None)
            for each in claims
        ]

    @cached_property
    def _triage(self) -> tuple[dict[str, float], dict[str, Any]] | None:
        claim = claim_for(self.triage, self.site)
        return (claim.cuts, triage_guarantee(claim)) if claim else None

    def triaged(self, score: float, *, usable: bool, clearable: bool) -> dict[str, Any] | None:
        """The fields of a Triage, if the model has one."""
        if not self._triage:
            return None
        cuts, promised = self._triage
        made = call(score if usable else math.nan, clearable, **cuts)
        return {"call": made, "score": score, "guarantee": promised}

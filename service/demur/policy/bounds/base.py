"""What every bound supplies: its level, its counting and its words."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from demur.claims.binomial import DELTA, max_errors, min_units
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Policy
from demur.text import percent

Decides: TypeAlias = Literal["label", "triage"]


def is_critical(labels: Ints, critical: Bools) -> Bools:
    """Which images are truly critical. The label after the last class, `other`, is not."""
    marked: Bools = np.append(critical, False)[labels]
    return marked


class Outcomes(NamedTuple):
    """What the rule did with each image. `critical` marks classes, and the rest are by image."""

    labels: Ints
    guesses: Ints
    accepted: Bools
    critical: Bools
    cleared: Bools | None = None
    urgent: Bools | None = None
    """With `cleared`, triage's calls. None where triage is not in question."""


class Bound(ABC):
    """A limit on the share of failures among some of the units."""

    name: str  # its key in bundles, JSON and metrics: "critical_misses"
    title: str  # its heading in tables: "Critical misses"
    level_name: str  # "critical risk"
    population: str  # which units it counts among: "critical"
    failure: str  # one failure: "miss"
    failed: str  # what befell the units that failed: "accepted under a safe label"
    remedy = ""  # what to do if the data has too few such units
    decision: Decides = "label"  # the bounds on one decision hold together

    @abstractmethod
    def level(self, policy: Policy) -> float | None:
        """The highest share of failures that `policy` allows, or None if it asks for no bound."""

    @abstractmethod
    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        """Mark the images that the bound counts among, and those that fail if they are counted."""

    @abstractmethod
    def claim(self, level: float, policy: Policy) -> str:
        """What the bound promises, as a clause."""

    def most_units(self, labels: Ints, weights: Floats, critical: Bools) -> int:
        """How many units it would count if every image were accepted under its true label."""
        among, _ = self.count(Outcomes(labels, labels, np.ones(len(labels), bool), critical))
        return round(float(weights[among].sum()))

    def too_few(self, units: int, level: float, unit: Unit, *, delta: float = DELTA) -> str:
        """Explain that no threshold can pass with only this many units."""
        needed = min_units(risk=level, delta=delta)
        return (
            f"Too few {self.population} {unit}s: there are {units:,}, and a {self.level_name} of "
            f"{percent(level)} needs {needed:,} with no {self.failure}. That is at least "
            f"{needed - units:,} more."
        )

    def why_failed(
        self, counts: Sequence[BoundCount], total: int, unit: Unit, *, delta: float = DELTA
    ) -> str:
        """Explain why the last of `counts` failed. The others are of the stricter thresholds."""
        count = counts[-1]
        allowed = max_errors(units=count.units, risk=count.level, delta=delta)
        if allowed < 0:
            return self.too_few(count.units, count.level, unit, delta=delta)
        return (
            f"Too many {self.title.lower()}: {count.failures:,} of {count.units:,} "
            f"{self.population} {unit}s were {self.failed}, where {percent(count.level)} allows "
            f"{allowed:,}."
        )


def best_case(*, risk: float, units: int, what: str, delta: float = DELTA) -> str:
    """Say whether `units` calibration units could certify `risk`.

    >>> best_case(risk=0.01, units=235, what="accepted groups")
    'out of reach: needs 299 accepted groups with no error, and there are only 235'
    """
    needs = f"needs {min_units(risk=risk, delta=delta):,} {what} with no error"
    if (allowed := max_errors(units=units, risk=risk, delta=delta)) < 0:
        return f"out of reach: {needs}, and there are only {units:,}"
    return f"within reach: {needs}; all {units:,} would allow {allowed:,}"

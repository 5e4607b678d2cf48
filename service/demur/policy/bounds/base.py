"""What every bound supplies: its level, its counting and its words."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats
from demur.schema.manifest import BoundCount, Policy, RuleName
from demur.text import percent


class Bound(ABC):
    """A limit on the share of failures among some of the units."""

    name: str  # its key in bundles, JSON and metrics: "critical_misses"
    title: str  # its heading in tables: "Critical misses"
    level_name: str  # "critical risk"
    population: str  # which units it counts among: "critical"
    failure: str  # one failure: "miss"
    failed: str  # what befell the units that failed: "accepted under a safe label"
    decided = "answered"  # what no unit is, unless the bound is certified
    remedy = ""  # what to do if the data has too few such units
    rule: RuleName = "label"  # the bounds on one rule hold together
    counts_all = True  # whether the truth alone says which units it counts, whatever is decided

    @abstractmethod
    def level(self, policy: Policy) -> float | None:
        """The highest share of failures that `policy` allows, or None if it asks for no bound."""

    @abstractmethod
    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        """Mark the images that the bound counts among, and those that fail if they are counted."""

    @abstractmethod
    def claim(self, level: float, policy: Policy, units: str) -> str:
        """What the bound promises, as a clause. `units` is images, groups or series."""

    def most_units(self, outcomes: Outcomes, weights: Floats) -> int:
        """How many units it would count if every image were accepted under its true label."""
        everywhere = np.ones(len(weights), bool)
        among, _ = self.count(replace(outcomes, guesses=outcomes.labels, accepted=everywhere))
        return round(float(weights[among].sum()))

    def too_few(self, units: int, level: float, unit: Unit, test: BinomialTest) -> str:
        """Explain that no threshold can pass with only this many units."""
        needed = test.least_units(level)
        return (
            f"Too few {self.population} {unit}s: there are {units:,}, and a {self.level_name} of "
            f"{percent(level)} needs {needed:,} with no {self.failure}. That is at least "
            f"{needed - units:,} more."
        )

    def why_failed(
        self, counts: Sequence[BoundCount], total: int, unit: Unit, test: BinomialTest
    ) -> str:
        """Explain why the last of `counts` failed. The others are of the stricter thresholds."""
        count = counts[-1]
        allowed = test.most_failures(count.units, count.level)
        if allowed < 0:
            return self.too_few(count.units, count.level, unit, test)
        return (
            f"Too many {self.title.lower()}: {count.failures:,} of {count.units:,} "
            f"{self.population} {unit}s were {self.failed}, where {percent(count.level)} allows "
            f"{allowed:,}."
        )

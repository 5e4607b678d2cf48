"""What every rule supplies. `strata.py` and `series.py` wrap any rule, so the two combine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from demur.claims.binomial import BinomialTest
from demur.claims.outcomes import Outcomes
from demur.policy.units import Units
from demur.schema.arrays import Bools, Floats
from demur.schema.manifest import Policy, RuleName

Cuts: TypeAlias = Callable[[str], Floats]
"""Gives each unit's cut of this name. It is NaN where none is certified."""


class Attempt(NamedTuple):
    """The result of one search for cuts."""

    risk: float | None
    cuts: dict[str, float] | None
    """None if there is nothing to claim."""
    levels: dict[str, float]
    """Of the bounds that those cuts hold."""
    shortfall: str


@dataclass
class Rule(ABC):
    """Turns the scores of `units` into one kind of decision, and certifies itself on them."""

    name: ClassVar[RuleName]
    tests_in_a_search: ClassVar[int] = 1
    """How many tests share one search's chance of error."""
    policy: Policy
    units: Units
    tune: Units | None = None
    """Other units, from which a search may make its choices."""

    @property
    @abstractmethod
    def strata(self) -> Sequence[str]:
        """The strata that get cuts of their own."""

    @property
    def pooled_bounds(self) -> Sequence[str]:
        """With strata, the bounds that hold for all of them together, and not in each."""
        return ()

    def share_of_each(self, test: BinomialTest) -> BinomialTest:
        """The test of one stratum. A pooled bound takes a share too."""
        return test.shared(len(self.strata) + len(self.pooled_bounds)) if self.strata else test

    @abstractmethod
    def search(self, stratum: str | None, test: BinomialTest) -> Iterator[Attempt]:
        """Find the loosest cuts whose bounds pass `test` together."""

    @abstractmethod
    def decide(self, cuts: Cuts, outcomes: Outcomes) -> Outcomes:
        """Fill in this rule's columns."""

    @abstractmethod
    def describe(self, cuts: Cuts, outcomes: Outcomes, members: Bools) -> dict[str, Any]:
        """The fields of a Claim that are this rule's own, for the units `members`."""

"""The bound on wrong labels among the accepted images. Its level is the certificate's risk."""

from collections.abc import Sequence

from demur.claims.binomial import BinomialTest, upper_bound
from demur.claims.outcomes import Outcomes
from demur.policy.bounds.base import Bound
from demur.schema.answer import Unit
from demur.schema.arrays import Bools
from demur.schema.manifest import BoundCount, Policy
from demur.text import percent, too_far


class Errors(Bound):
    name, title, level_name = "errors", "Errors among accepted", "risk"
    population, failure, failed = "accepted", "error", "misclassified"
    counts_all = False

    def level(self, policy: Policy) -> float:
        return policy.risk

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        return outcomes.accepted, outcomes.wrong

    def claim(self, level: float, policy: Policy, units: str) -> str:
        accepted = f"{units} drawn like it that the model accepts"
        wrong = f"labelled {too_far(policy.within)}" if policy.within else self.failed
        return f"among {accepted}, at most {percent(level)} are {wrong}"

    def too_few(self, units: int, level: float, unit: Unit, test: BinomialTest) -> str:
        more = f"That is at least {test.least_units(level) - units:,} more."
        return f"Too few {unit}s: there are {units:,}, and {_needs(level, unit, test)}. {more}"

    def why_failed(
        self, counts: Sequence[BoundCount], total: int, unit: Unit, test: BinomialTest
    ) -> str:
        *stricter, count = counts
        risk, errors, accepted = count.level, count.failures, count.units
        if (allowed := test.most_failures(accepted, risk)) < 0:
            needs = _needs(risk, unit, test)
            return f"Too few {unit}s were accepted: {accepted:,} of {total:,}, and {needs}."
        needed = test.least_units(risk, errors)
        remedy = f"That many errors need {needed:,} accepted {unit}s, {needed - accepted:,} more."
        if errors > risk * accepted:
            remedy = _at_a_stricter_threshold(stricter, unit, test)
        return (
            f"Too many errors: {errors:,} among {accepted:,} accepted {unit}s "
            f"({errors / accepted:.2%}), where {allowed:,} would pass. {remedy}"
        )


def _needs(risk: float, unit: Unit, test: BinomialTest) -> str:
    none, one, two = (test.least_units(risk, errors) for errors in range(3))
    return (
        f"{percent(risk)} needs {none:,} accepted {unit}s with no error, {one:,} with one, "
        f"{two:,} with two"
    )


def _at_a_stricter_threshold(counts: Sequence[BoundCount], unit: Unit, test: BinomialTest) -> str:
    # Among fewer than 1 / risk units, no error is the usual result of too high a rate as well.
    hopeful = [each for each in counts if max(each.failures, 1) < each.level * each.units]
    if not hopeful:
        return "No stricter threshold shows a low enough rate."
    best = min(hopeful, key=lambda each: upper_bound(errors=each.failures, units=each.units))
    needed = test.least_units(best.level, best.failures)
    gap = f"which needs {needed - best.units:,} more"
    if needed <= best.units:
        gap = "but it cannot be chosen after the test"
    return f"A stricter threshold had {best.failures:,} among {best.units:,} {unit}s, {gap}."

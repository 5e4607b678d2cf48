"""The bound on wrong labels among the accepted images. Its level is the certificate's risk."""

from demur.policy.binomial import max_errors, min_units
from demur.policy.bounds.base import Bound, Outcomes
from demur.schema.answer import Unit
from demur.schema.arrays import Bools
from demur.schema.manifest import BoundCount, Policy
from demur.text import percent


class Errors(Bound):
    name, title, level_name = "errors", "Errors among accepted", "risk"
    population, failure, failed = "accepted", "error", "misclassified"

    def level(self, policy: Policy) -> float:
        return policy.risk

    def count(self, outcomes: Outcomes) -> tuple[Bools, Bools]:
        return outcomes.accepted, outcomes.guesses != outcomes.labels

    def claim(self, level: float, policy: Policy) -> str:
        accepted = "images drawn like it that the model accepts"
        return f"among {accepted}, at most {percent(level)} are misclassified"

    def too_few(self, units: int, level: float, unit: Unit) -> str:
        return f"Too few {unit}s: there are {units:,}, and {_needs(level, unit)}."

    def why_failed(self, count: BoundCount, total: int, unit: Unit) -> str:
        risk, errors, accepted = count.level, count.failures, count.units
        if (allowed := max_errors(units=accepted, risk=risk)) < 0:
            needs = _needs(risk, unit)
            return f"Too few {unit}s were accepted: {accepted:,} of {total:,}, and {needs}."
        remedy = f"That many errors need {min_units(risk=risk, errors=errors):,} accepted {unit}s."
        if errors > risk * accepted:
            remedy = "At that rate more data would not help; it takes a better model."
        return (
            f"Too many errors: {errors:,} among {accepted:,} accepted {unit}s "
            f"({errors / accepted:.2%}), where {allowed:,} would pass. {remedy}"
        )


def _needs(risk: float, unit: Unit) -> str:
    none, one, two = (min_units(risk=risk, errors=errors) for errors in range(3))
    return (
        f"{percent(risk)} needs {none:,} accepted {unit}s with no error, {one:,} with one, "
        f"{two:,} with two"
    )

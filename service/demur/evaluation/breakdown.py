"""One decision's figures by class and by subgroup, and where they are worse than its average."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from demur.claims.binomial import DELTA, p_value
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import ClassResult, Evaluation, Rate, Subgroup
from demur.evaluation.verdicts import chance_of_as_many, is_over, is_under_half
from demur.policy.bounds import BOUNDS
from demur.text import percent

_NAMED = 2


class _Part(NamedTuple):
    """A class or a subgroup, with its cases and the answers that fall to it."""

    name: str
    cases: int
    answers: Rate


@dataclass(frozen=True)
class Breakdown:
    what: Literal["images", "series"]
    classes: Sequence[ClassResult]
    subgroups: Mapping[str, Mapping[str, Subgroup]]
    limits: Mapping[str, float]

    @property
    def cases(self) -> int:
        return sum(each.images for each in self.classes)

    @property
    def answered(self) -> float:
        return sum(each.errors.total for each in self.classes) / self.cases

    def worst_subgroup(self, bound: str) -> tuple[str, Rate] | None:
        """The one with the strongest evidence of a rate above the whole data's or the limit.

        The highest rate alone would name whichever subgroup has one image and one error.
        """
        named, limit = [(n, each.bounds[bound]) for n, each in self._named()], self.limits[bound]
        if not (failing := [(name, rate) for name, rate in named if rate.unit_count]):
            return None
        pooled = sum(r.unit_count for _, r in named) / sum(r.unit_total for _, r in named)
        against = limit if any(is_over(rate, limit) for _, rate in failing) else pooled
        return min(failing, key=lambda pair: chance_of_as_many(pair[1], against))

    def subgroup_with_least(
        self, share_of: Callable[[Subgroup], float], overall: float
    ) -> tuple[str, Subgroup] | None:
        """The one with the strongest evidence of a share below the whole data's."""

        def chance(pair: tuple[str, Subgroup]) -> tuple[float, float]:
            share, units = share_of(pair[1]), pair[1].units
            return p_value(errors=round(share * units), units=units, risk=overall), share

        return min(self._named(), key=chance, default=None) if overall else None

    def hidden(self) -> dict[str, Iterator[str]]:
        """What the average hides, in sentences, by the kind of concern."""
        return {
            "critical_class": self._critical_classes(),
            "subgroup": self._subgroups(),
            "one_label": self._one_label(),
            "one_subgroup": self._one_subgroup(),
            "class": self._classes(),
        }

    def _named(self) -> Iterator[tuple[str, Subgroup]]:
        for column, values in self.subgroups.items():
            yield from ((f"{column} = {value}", each) for value, each in values.items())

    def _critical_classes(self) -> Iterator[str]:
        critical = [each for each in self.classes if each.critical and each.images]
        if over := self._too_wrong({each.name: each.errors for each in critical}, DELTA):
            yield f"Critical {self.what} that are answered often get a wrong label: {over}."
        if len(critical) > 1:  # One class alone is its own average.
            for bound in (name for name in self.limits if name != "errors"):
                yield from self._over(bound, {each.name: each.bounds[bound] for each in critical})

    def _classes(self) -> Iterator[str]:
        level = DELTA / len(self.classes)  # With many classes, some would be over by chance.
        errors = {each.name: each.errors for each in self.classes if not each.critical}
        if over := self._too_wrong(errors, level):
            yield f"Some classes get a wrong label more often than the limit: {over}."
        if over := self._too_wrong({c.name: c.false_labels for c in self.classes}, level):
            yield f"Some labels are wrong more often than the limit: {over}."

    def _too_wrong(self, rates: Mapping[str, Rate], level: float) -> str:
        risk = self.limits.get("errors", 1)
        over = {name: r for name, r in rates.items() if chance_of_as_many(r, risk) <= level}
        return clearest(over, risk)

    def _subgroups(self) -> Iterator[str]:
        for bound in self.limits:
            yield from self._over(bound, {name: each.bounds[bound] for name, each in self._named()})

    def _over(self, bound: str, rates: Mapping[str, Rate]) -> Iterator[str]:
        limit = self.limits[bound]
        if over := clearest({name: r for name, r in rates.items() if is_over(r, limit)}, limit):
            yield f"{BOUNDS[bound].title} are over {percent(limit)} for {over}."

    def _one_label(self) -> Iterator[str]:
        parts = [_Part(each.name, each.images, each.false_labels) for each in self.classes]
        yield from self._dominant(parts, "are ")

    def _one_subgroup(self) -> Iterator[str]:
        for column, values in self.subgroups.items():
            parts = [_Part(value, each.images, each.errors) for value, each in values.items()]
            if sentences := list(self._dominant(parts, f"come from {column} = ")):
                yield from sentences
                return
        if least := self.subgroup_with_least(lambda each: each.answered, share := self.answered):
            name, each = least
            if is_under_half(each.errors.unit_total, each.units, share):
                yield (
                    f"For {name}, {each.answered:.0%} of {self.what} are answered, "
                    f"against {share:.0%}."
                )

    def _dominant(self, parts: Sequence[_Part], verb: str) -> Iterator[str]:
        """Name the part that leaves all the others under half of their due share of answers."""
        top = max(parts, key=lambda each: each.answers.total)
        units, due = sum(each.answers.unit_total for each in parts), top.cases / self.cases
        if is_under_half(units - top.answers.unit_total, units, 1 - due):
            yield (
                f"{top.answers.total:,} of the {sum(each.answers.total for each in parts):,} "
                f"answers {verb}{top.name}, against {due:.0%} of the {self.what}."
            )


def breakdowns(found: Evaluation, run: ModelRun) -> list[Breakdown]:
    """That of series first, if any were replayed, and then that of single images."""
    of_images = Breakdown("images", found.classes, found.subgroups, run.limits)
    if not (replayed := found.served_series) or not run.series_certificate:
        return [of_images]
    limits = {name: count.level for name, count in run.series_certificate.bounds.items()}
    return [Breakdown("series", replayed.classes, replayed.subgroups, limits), of_images]


def clearest(rates: Mapping[str, Rate], limit: float) -> str:
    """List rates with their counts, those most clearly above `limit` first."""
    names = sorted(rates, key=lambda name: chance_of_as_many(rates[name], limit))
    return first_few([f"{name} ({rates[name].count:,} of {rates[name].total:,})" for name in names])


def first_few(items: Sequence[str]) -> str:
    more = len(items) - _NAMED
    return ", ".join(items[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")

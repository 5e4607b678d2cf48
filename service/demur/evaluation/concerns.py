"""What should stop a signature although no certificate is contradicted: what an average hides."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from demur.evaluation.model_run import ModelRun
from demur.evaluation.rates import chance_of_as_many
from demur.evaluation.results import Concern, Evaluation, Rate, Reweighted, Subgroup
from demur.evaluation.subgroups import BLANK
from demur.policy.binomial import DELTA, p_value
from demur.policy.bounds import BOUNDS, levels
from demur.text import percent

_MOST_FOREIGN_ANSWERED = 0.1
_NAMED = 2


class _Part(NamedTuple):
    """A class or a subgroup, with its images and the answers that fall to it."""

    name: str
    images: int
    answers: Rate


def concerns(found: Evaluation, run: ModelRun, site: Reweighted | None = None) -> list[Concern]:
    """The gravest first. Each kind makes at most one, so that they fit on a page."""
    messages = {
        "over_limit": _over_limits(found, run),
        "over_limit_at_prevalence": _over_limits_at(site, found.risk, run.limits),
        "few_answers": _few_answers(found, run),
        "unchecked": _unchecked(found, run),
        "stratum": _strata(found),
        "critical_class": _critical_classes(found),
        "subgroup": _subgroups(found, run.limits),
        "one_label": _one_label(found),
        "one_subgroup": _one_subgroup(found),
        "foreign": _foreign(found),
        "class": _classes(found),
        "absent_class": _absent_classes(found, run),
    }
    joined = {kind: " ".join(sentences) for kind, sentences in messages.items()}
    return [Concern(kind=kind, message=text) for kind, text in joined.items() if text]


def worst_subgroup(found: Evaluation, bound: str, limit: float) -> tuple[str, Rate] | None:
    """The subgroup with the strongest evidence of a rate above the whole data's or the limit.

    The highest rate alone would name whichever subgroup has one image and one error.
    """
    named = [(name, each.bounds[bound]) for name, each in _named(found)]
    if not (failing := [(name, rate) for name, rate in named if rate.unit_count]):
        return None
    pooled = sum(rate.unit_count for _, rate in named) / sum(rate.unit_total for _, rate in named)
    against = limit if any(_is_over(rate, limit) for _, rate in failing) else pooled
    return min(failing, key=lambda pair: chance_of_as_many(pair[1], against))


def least_answered(found: Evaluation) -> tuple[str, Subgroup] | None:
    """The subgroup with the strongest evidence of fewer answers than the whole data gets."""
    share = found.decisions.actions["accept"]

    def chance(pair: tuple[str, Subgroup]) -> tuple[float, float]:
        each = pair[1]
        return p_value(errors=each.errors.unit_total, units=each.units, risk=share), each.answered

    return min(_named(found), key=chance, default=None) if share else None


def _named(found: Evaluation) -> Iterator[tuple[str, Subgroup]]:
    for column, values in found.subgroups.items():
        yield from ((f"{column} = {value}", each) for value, each in values.items())


def _is_over(rate: Rate, limit: float) -> bool:
    """Beyond chance, or so far over on a few units that nobody should take it for chance."""
    is_double = rate.unit_count >= 3 and rate.unit_count > 2 * limit * rate.unit_total
    return is_double or chance_of_as_many(rate, limit) <= DELTA


def _over_limits(found: Evaluation, run: ModelRun) -> Iterator[str]:
    for name, rate in found.served_bounds.items():
        yield from _over_limit(BOUNDS[name].title, rate, run.limits[name], "images")
    if found.served_series and run.series_certificate:
        for name, rate in found.served_series.bounds.items():
            limit = run.series_certificate.bounds[name].level
            yield from _over_limit(BOUNDS[name].title, rate, limit, "series")


def _over_limit(title: str, rate: Rate, limit: float, what: str) -> Iterator[str]:
    if rate.count > limit * rate.total or rate.unit_count > limit * rate.unit_total:
        counts = f"{rate.count:,} of {rate.total:,} {what} ({rate.share:.1%})"
        if 0 < rate.unit_total < rate.total:
            share = rate.unit_count / rate.unit_total
            counts += f", and {rate.unit_count:,} of {rate.unit_total:,} groups ({share:.1%})"
        yield f"{title} are {counts}, against a limit of {percent(limit)}."


def _unchecked(found: Evaluation, run: ModelRun) -> Iterator[str]:
    """What the site asked for and did not get, or what this data cannot test."""
    for name in levels(run.policy, "triage"):
        if name not in run.limits:
            yield f"Triage is not fully certified: no image is {BOUNDS[name].failed}."
    if run.policy.series and run.series_certificate is None:
        yield "No series is certified, so every one is referred."
    elif run.policy.series and not found.series:
        yield "This data names no groups, so the claim on series was not checked."
    elif found.served_series and not found.served_series.answered:
        yield "No series was answered."


def _strata(found: Evaluation) -> Iterator[str]:
    if (served := found.served) is None:
        return
    over = [
        f"{name} ({each.errors.count:,} of {each.errors.total:,})"
        for name, each in served.strata.items()
        if _is_over(each.errors, served.risk)
    ]
    if over:
        yield f"Strata with errors over {percent(served.risk)}: {_some(over)}."
    if referred := [name or BLANK for name, each in served.strata.items() if not each.verdict]:
        yield f"Strata that are not certified, and always referred: {_some(referred)}."


def _over_limits_at(
    site: Reweighted | None, risk: float | None, limits: Mapping[str, float]
) -> Iterator[str]:
    for name, share in site.served_bounds(risk).items() if site else ():
        if share and share > limits[name]:
            yield (
                f"{BOUNDS[name].title} would be about {share:.1%} at your class mix, against a "
                f"limit of {percent(limits[name])}."
            )


def _few_answers(found: Evaluation, run: ModelRun) -> Iterator[str]:
    if run.certificate is None:
        return
    share, expected = found.decisions.actions["accept"], run.certificate.expected_accept_rate
    answers = found.served_bounds["errors"].unit_total
    if not share:
        yield f"None of the {found.images:,} images was answered, so they check nothing."
    elif _is_under_half(answers, found.units, run.certificate.accept_rate):
        yield (
            f"Only {share:.1%} of the images were answered, against {expected:.1%} in calibration."
        )


def _is_under_half(count: int, total: int, expected: float) -> bool:
    beyond_chance = p_value(errors=count, units=total, risk=expected) <= DELTA
    return count < total * expected / 2 and beyond_chance


def _critical_classes(found: Evaluation) -> Iterator[str]:
    errors = {each.name: each.errors for each in found.classes if each.critical}
    if over := _beyond_chance(errors, found.risk, DELTA):
        yield f"Critical images that are answered often get a wrong label: {over}."


def _classes(found: Evaluation) -> Iterator[str]:
    level = DELTA / len(found.classes)  # With many classes, some would be over by chance.
    errors = {each.name: each.errors for each in found.classes if not each.critical}
    if over := _beyond_chance(errors, found.risk, level):
        yield f"Some classes get a wrong label more often than the limit: {over}."
    if over := _beyond_chance({c.name: c.false_labels for c in found.classes}, found.risk, level):
        yield f"Some labels are wrong more often than the limit: {over}."


def _beyond_chance(rates: Mapping[str, Rate], risk: float | None, level: float) -> str:
    """List the rates that are above `risk` at this level of significance, the clearest first."""
    chances = {name: chance_of_as_many(rate, risk or 1) for name, rate in rates.items()}
    over = sorted((name for name in rates if chances[name] <= level), key=chances.__getitem__)
    return _some([f"{name} ({rates[name].count:,} of {rates[name].total:,})" for name in over])


def _subgroups(found: Evaluation, limits: Mapping[str, float]) -> Iterator[str]:
    for bound, limit in limits.items():
        named = [(name, each.bounds[bound]) for name, each in _named(found)]
        over = sorted(
            (pair for pair in named if _is_over(pair[1], limit)),
            key=lambda pair: chance_of_as_many(pair[1], limit),
        )
        if over:
            counts = [f"{name} ({rate.count:,} of {rate.total:,})" for name, rate in over]
            yield f"{BOUNDS[bound].title} are over {percent(limit)} for {_some(counts)}."


def _one_label(found: Evaluation) -> Iterator[str]:
    parts = [_Part(each.name, each.images, each.false_labels) for each in found.classes]
    if top := _dominant(parts, found.images):
        yield (
            f"{top.answers.total:,} of the {sum(each.answers.total for each in parts):,} answers "
            f"are {top.name}, which is {top.images / found.images:.0%} of the images."
        )


def _one_subgroup(found: Evaluation) -> Iterator[str]:
    share = found.decisions.actions["accept"]
    for column, values in found.subgroups.items():
        parts = [_Part(value, each.images, each.errors) for value, each in values.items()]
        if top := _dominant(parts, found.images):
            yield (
                f"{top.answers.total:,} of the {sum(each.answers.total for each in parts):,} "
                f"answers come from {column} = {top.name}, which is "
                f"{top.images / found.images:.0%} of the images."
            )
            return
    if (least := least_answered(found)) is not None:
        name, each = least
        if _is_under_half(each.errors.unit_total, each.units, share):
            yield f"For {name}, {each.answered:.0%} of images are answered, against {share:.0%}."


def _dominant(parts: Sequence[_Part], images: int) -> _Part | None:
    """The part that leaves all the others under half of their due share of the answers."""
    top = max(parts, key=lambda each: each.answers.total)
    answers = sum(each.answers.unit_total for each in parts)
    others = answers - top.answers.unit_total
    return top if _is_under_half(others, answers, 1 - top.images / images) else None


def _foreign(found: Evaluation) -> Iterator[str]:
    shares = {name: each.decisions.actions["accept"] for name, each in found.ood.items()}
    if many := [f"{s:.0%} of {name}" for name, s in shares.items() if s > _MOST_FOREIGN_ANSWERED]:
        yield f"Foreign images are answered, and no bound covers them: {_some(many)}."
    shares = {name: each.cleared or 0 for name, each in found.ood.items()}
    if many := [f"{s:.0%} of {name}" for name, s in shares.items() if s > _MOST_FOREIGN_ANSWERED]:
        yield f"Foreign images are called clear: {_some(many)}."


def _absent_classes(found: Evaluation, run: ModelRun) -> Iterator[str]:
    calibrated = run.classifier.info.class_counts
    if absent := [name for name, count in calibrated.items() if not count]:
        yield f"Calibration had no image of {_some(absent)}, so the claim does not cover them."
    if absent := [c.name for c in found.classes if not c.images and calibrated.get(c.name)]:
        yield f"This data has no image of {_some(absent)}, so it checks nothing about them."


def _some(items: Sequence[str]) -> str:
    more = len(items) - _NAMED
    return ", ".join(items[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")

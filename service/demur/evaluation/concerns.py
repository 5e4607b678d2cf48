"""What should stop a signature although no certificate is contradicted: what an average hides."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from demur.claims.binomial import DELTA
from demur.evaluation.cases import Cases
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Concern, Evaluation, Figures, Rate, Served
from demur.evaluation.subgroups import BLANK
from demur.evaluation.verdicts import chance_of_as_many, is_over, is_under_half
from demur.policy.bounds import BOUNDS, levels
from demur.text import percent

_MOST_FOREIGN_ANSWERED = 0.1
_NAMED = 2
_Check = Callable[[Served, Cases], Iterator[str]]


def concerns(found: Evaluation, run: ModelRun, site: Served | None) -> list[Concern]:
    """The gravest first. Each kind makes at most one, so that they fit on a page."""

    def told(check: _Check, figures: Served | None = found) -> list[str]:
        """Where series and single images share a fault, it is told of the series."""
        for part, cases in zip(figures.parts if figures else (), run.served, strict=False):
            if words := [*check(part, cases)]:
                return [f"{part.kind.capitalize()}:"] * bool(found.series) + words
        return []

    messages = {
        "over_limit": told(_over_limits),
        "over_limit_at_prevalence": told(_over_limits, site),
        "few_answers": told(_few_answers),
        "unchecked": _unchecked(run),
        "stratum": told(_strata),
        "critical_class": told(_critical_classes),
        "subgroup": told(_subgroups),
        "one_label": told(_one_label),
        "one_subgroup": told(_one_subgroup),
        "class": told(_classes),
        "foreign": _foreign(found),
        "absent_class": _absent_classes(found, run),
    }
    joined = {kind: " ".join(sentences) for kind, sentences in messages.items()}
    return [Concern(kind=kind, message=text) for kind, text in joined.items() if text]


def _over_limits(part: Served, cases: Cases) -> Iterator[str]:
    for name, rate in part.bounds.items():
        title, limit, share = BOUNDS[name].title, cases.claimed[name].level, rate.share or 0
        against = f"against a limit of {percent(limit)}."
        if rate.estimated and share > limit:
            yield f"{title} would be about {share:.1%} at your class mix, {against}"
        elif not rate.estimated and (share > limit or rate.unit_count > limit * rate.unit_total):
            counts = f"{rate.count:,} of {rate.total:,} {part.kind} ({share:.1%})"
            if 0 < rate.unit_total < rate.total:
                counts += f", and {rate.unit_count:,} of {rate.unit_total:,} groups"
            yield f"{title} are {counts}, {against}"


def _unchecked(run: ModelRun) -> Iterator[str]:
    """What the site asked for and did not get, or what this data cannot test."""
    main, policy = run.served[0], run.policy
    for name in levels(policy, "triage"):
        if name not in main.claimed:
            yield f"Triage is not fully certified: no image is {BOUNDS[name].failed}."
    if policy.series and main.kind != "series":
        yield "This data names no groups, so the claim on series was not checked."
    elif policy.series and not main.claimed:
        yield "No series is certified, so every one is referred."
    elif main.units.labels_differ and run.classifier.info.series_certificates:
        yield "Some groups hold several classes, so the labels of series were not checked."


def _strata(part: Served, cases: Cases) -> Iterator[str]:
    for decision, rule in part.rules.items():
        yield from _over(rule.strata, cases)
        if none := [name or BLANK for name, each in rule.strata.items() if not each.verdict]:
            yield f"Strata that are not certified for {decision}: {first_few(none)}."


def _subgroups(part: Served, cases: Cases) -> Iterator[str]:
    return _over(part.named_subgroups, cases)


def _critical_classes(part: Served, cases: Cases) -> Iterator[str]:
    critical = {each.name: each for each in part.classes if each.critical and each.images}
    # One class alone is its own average, for a bound that counts critical cases.
    return _over(critical, cases, None if len(critical) > 1 else "errors")


def _over(parts: Mapping[str, Figures], cases: Cases, only: str | None = None) -> Iterator[str]:
    for bound, claim in cases.claimed.items():
        rates = {name: each.bounds[bound] for name, each in parts.items() if bound in each.bounds}
        over = {name: rate for name, rate in rates.items() if is_over(rate, claim.level)}
        if over and only in (None, bound):
            named = _clearest(over, claim.level)
            yield f"{BOUNDS[bound].title} are over {percent(claim.level)} for {named}."


def _classes(part: Served, cases: Cases) -> Iterator[str]:
    if not (risk := part.risk):
        return
    level = DELTA / len(part.classes)  # With many classes, some would be over by chance.
    own = {each.name: each.bounds["errors"] for each in part.classes if not each.critical}
    said = {each.name: each.false_labels for each in part.classes}
    for words, rates in (("classes get a wrong label", own), ("labels are wrong", said)):
        if over := {name: r for name, r in rates.items() if chance_of_as_many(r, risk) <= level}:
            yield f"Some {words} more often than the limit: {_clearest(over, risk)}."


def _few_answers(part: Served, cases: Cases) -> Iterator[str]:
    if not cases.labels:
        return
    usual = cases.claimed["errors"].units / cases.labels[None].units
    if not part.answered:
        yield f"None of the {part.images:,} {part.kind} was answered, so they check nothing."
    elif is_under_half(part.bounds["errors"].unit_total, part.units, usual):
        yield f"Only {part.answered:.1%} were answered, against {usual:.1%} in calibration."


def _one_label(part: Served, cases: Cases) -> Iterator[str]:
    """Name a label that leaves all the others under half of their due share of answers."""
    top = max(part.classes, key=lambda each: each.false_labels.total)
    given, due = top.false_labels, top.images / part.images
    if (every := part.bounds.get("errors")) and is_under_half(
        every.unit_total - given.unit_total, every.unit_total, 1 - due
    ):
        yield (
            f"{given.total:,} of the {every.total:,} answers are {top.name}, against {due:.0%} "
            f"of the {part.kind}."
        )


def _one_subgroup(part: Served, cases: Cases) -> Iterator[str]:
    if not part.answered:
        return
    for name, each in part.named_subgroups.items():
        if is_under_half(each.bounds["errors"].unit_total, each.units, part.answered):
            share = f"{each.answered:.0%} of {part.kind}"
            yield f"For {name}, {share} are answered, against {part.answered:.0%}."
            return


def _foreign(found: Evaluation) -> Iterator[str]:
    shares = {name: each.decisions.actions["accept"] for name, each in found.ood.items()}
    if many := [f"{s:.0%} of {name}" for name, s in shares.items() if s > _MOST_FOREIGN_ANSWERED]:
        yield f"Foreign images are answered, and no bound covers them: {first_few(many)}."
    shares = {name: each.cleared or 0 for name, each in found.ood.items()}
    if many := [f"{s:.0%} of {name}" for name, s in shares.items() if s > _MOST_FOREIGN_ANSWERED]:
        yield f"Foreign images are called clear: {first_few(many)}."


def _absent_classes(found: Evaluation, run: ModelRun) -> Iterator[str]:
    calibrated = run.classifier.info.class_counts
    if absent := [name for name, count in calibrated.items() if not count]:
        yield f"Calibration had no image of {first_few(absent)}, so the claim does not cover them."
    if absent := [c.name for c in found.classes if not c.images and calibrated.get(c.name)]:
        yield f"This data has no image of {first_few(absent)}, so it checks nothing about them."


def _clearest(rates: Mapping[str, Rate], limit: float) -> str:
    """List rates with their counts, those most clearly above `limit` first."""
    names = sorted(rates, key=lambda name: chance_of_as_many(rates[name], limit))
    return first_few([f"{name} ({rates[name].count:,} of {rates[name].total:,})" for name in names])


def first_few(items: Sequence[str]) -> str:
    more = len(items) - _NAMED
    return ", ".join(items[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")

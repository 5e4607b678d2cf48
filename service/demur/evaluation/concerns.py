"""What stands between an evaluation and a signature, each with its weight."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from demur.claims.binomial import upper_bound
from demur.evaluation.cases import Cases
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Evaluation, Figures, Rate, Served, Weight
from demur.evaluation.subgroups import BLANK
from demur.evaluation.verdicts import (
    chance_of_as_many,
    is_plainly_over,
    is_under_half,
    more_to_settle,
    weigh,
)
from demur.policy.bounds import BOUNDS, levels
from demur.policy.rules import is_certified
from demur.text import percent, percent_beside

_MOST_FOREIGN_ANSWERED = 0.1
_NAMED, _CLASSES_NAMED = 2, 5
_LEAST_TO_COMPARE = 5


class Objection(NamedTuple):
    kind: str
    weight: Weight
    message: str
    more: Mapping[str, int] = {}
    """How many more units it asks for: from a named part of the data, or under "" from all."""
    remedy: str = ""
    """Said once, after all the objections of its kind."""


Objections = Iterator[Objection]


def objections(found: Evaluation, run: ModelRun, site: Served | None) -> Objections:
    def of_each(
        check: Callable[[Served, Cases], Objections], figures: Served | None = found
    ) -> Objections:
        """Where series and single images share a fault, it is told of the series."""
        told = set[tuple[str, Weight]]()
        for part, cases in zip(figures.parts if figures else (), run.served, strict=False):
            fresh = [each for each in check(part, cases) if each[:2] not in told]
            told |= {each[:2] for each in fresh}
            prefix = "Single images: " * bool(part.series)
            yield from (each._replace(message=prefix + each.message) for each in fresh)

    yield from _of_the_model(run)
    yield from _of_the_data(found, run)
    for check in (_claims, _subgroups, _near_chance, _few_answers, _classes, _uneven_answers):
        yield from of_each(check)
    yield from of_each(_at_class_mix, site)
    yield from _foreign(found)


def _of_the_model(run: ModelRun) -> Objections:
    """What was asked for, and not certified."""
    policy, calibration = run.policy, run.classifier.graph.calibration
    if not is_certified(policy, calibration):
        looser = run.served[0].labels
        here = f" The figures here are for {percent(looser[None].risk or 0)}." if looser else ""
        message = (
            f"Calibration failed: the model's own risk, {percent(policy.risk)}, is not certified, "
            f"so by default it refers everything.{here} Calibrate it on a new sample, with more "
            "images or at a risk that it can reach."
        )
        yield Objection("uncertified", "stop", message)
    triage = calibration.in_force("triage", series=bool(policy.series))
    for name in levels(policy, "triage"):
        if not triage or name not in triage[None].bounds:
            message = f"Triage is not fully certified: nothing is {BOUNDS[name].failed}."
            message += " So every image waits for a person." * (name == "triage_misses")
            yield Objection("uncertified", "note", message)
    if absent := [name for name, count in run.classifier.info.class_counts.items() if not count]:
        message = f"Calibration had no image of {first_few(absent)}, so no claim covers them."
        yield Objection("absent_class", "note", message)


def _of_the_data(found: Evaluation, run: ModelRun) -> Objections:
    if seen := found.seen_in_all_sets:
        message = (
            f"The model was fitted or tuned on {seen:,} of the images or on their groups, so the "
            "figures flatter it. Evaluate it on other images."
        )
        yield Objection("seen", "stop", message)
    main, info = run.served[0], run.classifier.info
    if run.policy.series and main.kind != "series":
        message = "This data names no groups, so the claim on series was not checked."
        yield Objection("unchecked", "stop", f"{message} Add --group-column.")
    elif main.units.labels_differ and info.series_certificates:
        message = "Some groups hold several classes, so the labels of series were not checked."
        yield Objection("unchecked", "stop", f"{message} Evaluate groups that have one label each.")
    if absent := [c.name for c in found.classes if not c.images and info.class_counts.get(c.name)]:
        message = f"This data has no image of {first_few(absent)}, so it checks nothing about them."
        yield Objection("absent_class", "note", message)


def _claims(part: Served, cases: Cases) -> Objections:
    """Each claim is disproved, or passes, or needs more data."""
    for decision, rule in part.rules.items():
        claims = cases.labels if decision == "labels" else cases.triage
        if none := [name or BLANK for name, each in rule.strata.items() if not each.verdict]:
            message = f"Strata that are not certified for {decision}: {first_few(none)}."
            yield Objection("stratum", "note", message)
        if absent := [name for name, e in rule.strata.items() if e.verdict and not e.images]:
            yield Objection("stratum", "note", f"This data has nothing of {first_few(absent)}.")
        for stratum, claim in claims.items():
            own = rule if stratum is None else rule.strata[stratum]
            site = f"{cases.policy.strata} = {stratum}" if stratum in cases.policy.sites else ""
            for name, calibrated in claim.bounds.items() if own.images else ():
                rate, where = own.bounds[name], f" for {site or stratum}" if stratum else ""
                said = f"{BOUNDS[name].title}{where}: {_counts(rate, calibrated.level)}"
                said += f", against a limit of {percent(calibrated.level)}."
                if cases.contradicts(stratum, name):
                    remedy = "That disproves the claim here. Calibrate on a sample of this kind."
                    yield Objection("contradicted", "stop", said, remedy=remedy)
                    continue
                # Images that flatter a model settle nothing, so new ones start from none.
                counted = 0 if cases.flatters else rate.unit_total
                failures = max(rate.unit_count, rate.group_share * counted) * bool(counted)
                if more := more_to_settle(failures, counted, calibrated):
                    here, there = (own, claim) if site else (rule, claims[None])
                    counts = counted / here.units or calibrated.units / there.units
                    said += _how_high(rate, failures, calibrated.level) if counted else ""
                    yield Objection("unsettled", "more", said, {site: math.ceil(more / counts)})
                elif (share := rate.share or 0) > (limit := calibrated.level):
                    message = (
                        f"{BOUNDS[name].title}{where} are within {percent(limit)} by group, as "
                        f"claimed, but {percent_beside(share, limit)} by image."
                    )
                    yield Objection("by_image", "note", message)


def _subgroups(part: Served, cases: Cases) -> Objections:
    remedy = "Keep the model from these cases, or certify each apart with calibrate --strata."
    # The columns share the chance of error evenly, so that many ages cannot hide a bad site.
    for column, values in part.subgroups.items():
        named = {f"{column} = {value}": each for value, each in values.items()}
        yield from _over("subgroup", named, cases, [*cases.claimed], remedy, len(part.subgroups))


def _classes(part: Served, cases: Cases) -> Objections:
    """A critical class that is missed too often can stop a signature. Wrong labels are noted."""
    critical = {each.name: each for each in part.classes if each.critical and each.images}
    if len(critical) > 1:  # One class alone is its own average.
        bounds = [name for name in cases.claimed if BOUNDS[name].counts_all]
        remedy = "Calibrate with a lower --critical-risk, or with that class alone as critical."
        yield from _over("critical_class", critical, cases, bounds, remedy)
    if not (risk := part.risk):
        return
    own = {each.name: each.bounds["errors"] for each in part.classes}
    said = {each.name: each.false_labels for each in part.classes}
    weights = {weigh(rate, risk, among=len(own)) for rate in (*own.values(), *said.values())}
    if weights.isdisjoint(("stop", "note")):
        return
    for words, rates in (("classes get a wrong label", own), ("labels are wrong", said)):
        if over := {name: rate for name, rate in rates.items() if is_plainly_over(rate, risk)}:
            message = f"Some {words} in more than {percent(risk)} of their answers"
            yield Objection("class", "note", f"{message}: {_clearest(over, risk, _CLASSES_NAMED)}.")


def _over(
    kind: str,
    parts: Mapping[str, Figures],
    cases: Cases,
    bounds: Sequence[str],
    remedy: str,
    ways: int = 1,
) -> Objections:
    rates = {
        (b, name): e.bounds[b] for b in bounds for name, e in parts.items() if e.bounds[b].total
    }
    over = dict[tuple[str, Weight], dict[str, Rate]]()
    for (bound, name), rate in rates.items():
        if weight := weigh(rate, cases.claimed[bound].level, among=ways * len(rates)):
            over.setdefault((bound, weight), {})[name] = rate
    if kind == "critical_class":  # Of many subgroups, some would be listed by chance alone.
        told = {(bound, name) for (bound, _), found in over.items() for name in found}
        for (bound, name), rate in rates.items() if told else ():
            if (bound, name) not in told and is_plainly_over(rate, cases.claimed[bound].level):
                over.setdefault((bound, "note"), {})[name] = rate
    for (bound, weight), found in over.items():
        limit = cases.claimed[bound].level
        verb = {"stop": "are far", "note": "are", "more": "may be far"}[weight]
        said = f"{BOUNDS[bound].title} {verb} over {percent(limit)} for {_clearest(found, limit)}."
        more = {name: _to_clear(parts[name], rate, limit) for name, rate in found.items()}
        yield Objection(kind, weight, said, more, remedy * (weight == "stop"))


def _to_clear(part: Figures, rate: Rate, limit: float) -> int:
    """The further units, failing at the limit, that would bring its rate under twice the limit."""
    return math.ceil(part.units * max(1, max(rate.share or 0, rate.group_share) / limit - 2))


def _at_class_mix(part: Served, cases: Cases) -> Objections:
    for name, rate in part.bounds.items():
        if (share := rate.share or 0) > (limit := cases.claimed[name].level):
            message = (
                f"{BOUNDS[name].title} would be about {percent_beside(share, limit)} at your class "
                f"mix, against a limit of {percent(limit)}. Calibrate on a sample of that mix."
            )
            is_clear = weigh(rate, limit, among=1) in ("stop", "note") or share >= 2 * limit
            yield Objection("over_limit_at_prevalence", "stop" if is_clear else "note", message)


def _near_chance(part: Served, cases: Cases) -> Objections:
    """A rule that picks cases blindly can meet a bound, by picking few enough of them."""
    for name, (among, fails) in cases.marked.items():
        bound, rate, others = BOUNDS[name], part.bounds[name], cases.share(fails, ~among)
        if not bound.counts_all or rate.count < _LEAST_TO_COMPARE or others is None:
            continue
        if (rate.share or 0) > others / 2:
            message = (
                f"The rule is hardly better than chance: of the {part.kind} {bound.failed}, "
                f"{cases.share(among, fails):.1%} are {bound.population}, against "
                f"{cases.share(among):.1%} of all. It takes a better model for these images."
            )
            yield Objection("near_chance", "stop", message)


def _few_answers(part: Served, cases: Cases) -> Objections:
    if not cases.labels:
        return
    usual = cases.claimed["errors"].units / cases.labels[None].units
    if is_under_half(part.bounds["errors"].unit_total, part.units, usual):
        message = (
            f"Only {part.answered:.1%} of the {part.kind} were answered, against {usual:.1%} in "
            "calibration, so they are of another kind. Adapt the model to a sample of them."
        )
        yield Objection("few_answers", "stop", message)


def _uneven_answers(part: Served, cases: Cases) -> Objections:
    if not part.answered:
        return
    top = max(part.classes, key=lambda each: each.false_labels.total)
    every, given, due = part.bounds["errors"], top.false_labels, top.images / part.images
    if is_under_half(every.unit_total - given.unit_total, every.unit_total, 1 - due):
        message = f"{given.total:,} of the {every.total:,} answers are {top.name}"
        yield Objection("one_label", "note", f"{message}, against {due:.0%} of the {part.kind}.")
    few = [
        f"{name} ({each.answered:.0%})"
        for name, each in part.named_subgroups.items()
        if is_under_half(round((each.answered or 0) * each.units), each.units, part.answered)
    ]
    if few:
        message = f"{part.answered:.0%} of {part.kind} are answered, but far fewer for"
        yield Objection("one_subgroup", "note", f"{message} {first_few(few)}.")


def _foreign(found: Evaluation) -> Objections:
    answered = {name: each.decisions.actions["accept"] for name, each in found.ood.items()}
    cleared = {name: each.cleared or 0 for name, each in found.ood.items()}
    for words, shares in (("answered", answered), ("called clear", cleared)):
        if many := [f"{s:.0%} of {n}" for n, s in shares.items() if s > _MOST_FOREIGN_ANSWERED]:
            message = f"Foreign images are {words}, and no bound covers them: {first_few(many)}."
            yield Objection("foreign", "note", message)


def _how_high(rate: Rate, failures: float, limit: float) -> str:
    """The bound that the decision rests on, where the drawn images were luckier than the rest."""
    if failures <= rate.unit_count + 1e-9:
        return f" The true rate may be up to {percent_beside(rate.upper_bound, limit)}."
    bound = upper_bound(errors=failures, units=rate.unit_total)
    return (
        f" By all the images of each group it is {percent_beside(rate.group_share, limit)}, so the "
        f"true rate may be up to {percent_beside(bound, limit, digits=2)}."
    )


def _counts(rate: Rate, limit: float) -> str:
    """In the units that the claim counts."""
    groups = " groups" * (rate.unit_total < rate.total)
    share = ""
    if rate.unit_count:
        share = f" ({percent_beside(rate.unit_count / rate.unit_total, limit)})"
    return f"{rate.unit_count:,} of {rate.unit_total:,}{groups}{share}"


def _clearest(rates: Mapping[str, Rate], limit: float, most: int = _NAMED) -> str:
    """List rates with their counts, those most clearly above `limit` first."""
    names = sorted(rates, key=lambda name: chance_of_as_many(rates[name], limit))
    listed = [f"{name} ({rates[name].count:,} of {rates[name].total:,})" for name in names]
    return first_few(listed, most)


def first_few(items: Sequence[str], most: int = _NAMED) -> str:
    more = len(items) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")

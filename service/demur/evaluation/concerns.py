"""What should stop a signature although no certificate is contradicted: what an average hides."""

from collections.abc import Iterator, Mapping

from demur.evaluation.breakdown import breakdowns, clearest, first_few
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import Concern, Evaluation, Rate, Reweighted, RiskResult
from demur.evaluation.subgroups import BLANK
from demur.evaluation.verdicts import is_over, is_under_half
from demur.policy.bounds import BOUNDS, levels
from demur.text import percent

_MOST_FOREIGN_ANSWERED = 0.1


def concerns(found: Evaluation, run: ModelRun, site: Reweighted | None = None) -> list[Concern]:
    """The gravest first. Each kind makes at most one, so that they fit on a page."""
    hidden = _hidden(found, run)
    messages = {
        "over_limit": _over_limits(found, run),
        "over_limit_at_prevalence": _over_limits_at(site, found, run) if site else (),
        "few_answers": _few_answers(found, run),
        "unchecked": _unchecked(found, run),
        "stratum": _strata(found, run),
        **hidden,
        "foreign": _foreign(found),
        "absent_class": _absent_classes(found, run),
    }
    joined = {kind: " ".join(sentences) for kind, sentences in messages.items()}
    return [Concern(kind=kind, message=text) for kind, text in joined.items() if text]


def _hidden(found: Evaluation, run: ModelRun) -> dict[str, list[str]]:
    """Where series and single images share a kind of fault, it is told of the series."""
    parts, told = breakdowns(found, run), dict[str, list[str]]()
    for part in parts:
        prefix = ["Single images:" if part.what == "images" else "Series:"] * (len(parts) > 1)
        for kind, sentences in part.hidden().items():
            if not told.setdefault(kind, []) and (words := list(sentences)):
                told[kind] = [*prefix, *words]
    return told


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
    if run.policy.series and not (run.series_certificate or found.series_triage):
        yield "No series is certified, so every one is referred."
    elif run.policy.series and run.series is None:
        yield "This data names no groups, so the claim on series was not checked."
    elif run.series_certificate and not found.series:
        yield "Some groups hold several classes, so the labels of series were not checked."


def _strata(found: Evaluation, run: ModelRun) -> Iterator[str]:
    for decision, part in found.checked.items():
        asked = levels(run.policy) | levels(run.policy, "triage")
        for bound in part.bounds:
            limit = (
                part.risk if bound == "errors" and isinstance(part, RiskResult) else asked[bound]
            )
            rates = {
                n: each.bounds[bound] for n, each in part.strata.items() if bound in each.bounds
            }
            if over := {name: rate for name, rate in rates.items() if is_over(rate, limit)}:
                what = "errors" if bound == "errors" else BOUNDS[bound].title.lower()
                yield f"Strata with {what} over {percent(limit)}: {clearest(over, limit)}."
        if none := [name or BLANK for name, each in part.strata.items() if not each.verdict]:
            yield f"Strata that are not certified for {decision}: {first_few(none)}."


def _over_limits_at(site: Reweighted, found: Evaluation, run: ModelRun) -> Iterator[str]:
    yield from _over_limit_at(site.served_bounds(found.risk), run.limits, "")
    if (estimate := site.series_at(found.series_risk)) and run.series_certificate:
        limits = {name: count.level for name, count in run.series_certificate.bounds.items()}
        yield from _over_limit_at(estimate.bounds, limits, " of series")


def _over_limit_at(
    shares: Mapping[str, float | None], limits: Mapping[str, float], what: str
) -> Iterator[str]:
    for name, share in shares.items():
        if share and share > limits[name]:
            yield (
                f"{BOUNDS[name].title} would be about {share:.1%}{what} at your class mix, "
                f"against a limit of {percent(limits[name])}."
            )


def _few_answers(found: Evaluation, run: ModelRun) -> Iterator[str]:
    decisions = (
        ("series", found.units, found.served_series, run.series_certificate),
        ("images", found.images, found.served, run.certificate),
    )
    for what, cases, served, certificate in decisions:
        if served is None or certificate is None:
            continue
        if not served.answered:
            yield f"None of the {cases:,} {what} was answered, so they check nothing."
        elif is_under_half(served.errors.unit_total, found.units, certificate.accept_rate):
            yield (
                f"Only {served.answered:.1%} of the {what} were answered, against "
                f"{certificate.expected_accept_rate:.1%} in calibration."
            )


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

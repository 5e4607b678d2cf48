"""Count failures in a run, and judge the counts against their limits."""

from collections.abc import Iterable

from demur.evaluation import metrics
from demur.evaluation.model_run import Marked, ModelRun
from demur.evaluation.results import Rate, Verdict
from demur.policy.binomial import DELTA, p_value, upper_bound
from demur.schema.arrays import Bools


def rate(run: ModelRun, events: Bools, *, among: Bools) -> Rate:
    return counted(events, among=among, independent=run.independent)


def counted(events: Bools, *, among: Bools, independent: Bools) -> Rate:
    hits = events & among
    errors, units = int(hits[independent].sum()), int(among[independent].sum())
    return Rate(
        count=int(hits.sum()),
        total=int(among.sum()),
        share=metrics.share(events, among=among),
        unit_count=errors,
        unit_total=units,
        upper_bound=upper_bound(errors=errors, units=units),
    )


def rates(run: ModelRun, marked: Marked, *, within: Bools | bool = True) -> dict[str, Rate]:
    """The rate of each bound that `ModelRun` has marked, over the images `within`."""
    return {name: rate(run, fails, among=among & within) for name, (among, fails) in marked.items()}


def verdict(
    run: ModelRun, claims: Iterable[tuple[Rate, float]], *, delta: float = DELTA
) -> Verdict:
    """Whether the rates alone prove their limits, disprove one, or do neither."""
    claims = list(claims)
    # Images that flatter a model can still disprove its claim, but never support it.
    if any(chance_of_as_many(each, limit) <= delta for each, limit in claims):
        return "contradicted"
    if run.seen or run.calibration_images:
        return "not_independent"
    return "confirmed" if all(each.upper_bound <= limit for each, limit in claims) else "consistent"


def together(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on claims that must all hold."""
    return min(verdicts, key=("contradicted", "not_independent", "consistent", "confirmed").index)


def chance_of_as_many(found: Rate, limit: float) -> float:
    """The chance of at least this many failures, if their true rate were `limit`."""
    passes = found.unit_total - found.unit_count
    return p_value(errors=passes, units=found.unit_total, risk=1 - limit)

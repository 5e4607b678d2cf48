"""The labels of single images, and of whole series, at each certified risk."""

from demur.evaluation import results
from demur.evaluation.cases import Cases
from demur.evaluation.classes import classes
from demur.evaluation.model_run import ModelRun
from demur.evaluation.subgroups import subgroups
from demur.policy.labels import frames_read
from demur.policy.strata import cuts_under
from demur.schema.manifest import Certified


def at_each_risk(run: ModelRun) -> list[results.RiskResult]:
    return [results.RiskResult.model_validate(_figures(run, *each)) for each in run.at_each_risk()]


def series_at_each_risk(run: ModelRun) -> list[results.SeriesResult]:
    found = []
    for claims, cases in run.at_each_risk(series=True):
        assert run.series
        cut = cuts_under(claims, run.series.undecided.strata)("accept_from")
        fields = _figures(run, claims, cases) | {
            "mean_frames": frames_read(run.series, cut).mean(),
            "classes": classes(run, cases),
            "subgroups": subgroups(run, cases),
        }
        found.append(results.SeriesResult.model_validate(fields))
    return found


def _figures(run: ModelRun, claims: Certified, cases: Cases) -> dict[str, object]:
    fields = {"risk": claims[None].risk, "answered": cases.outcomes.accepted.mean()}
    return fields | results.by_bound(cases.rates()) | cases.judge(claims, run.policy.stratum_names)

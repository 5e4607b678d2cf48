"""Replay each group of the data as one series, under each certificate for series."""

import numpy as np

from demur.evaluation import results
from demur.evaluation.model_run import ModelRun
from demur.evaluation.rates import counted, verdict
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Outcomes
from demur.policy.series import SeriesTable, replay
from demur.schema.manifest import Certificate


def series(run: ModelRun) -> list[results.SeriesResult]:
    """Empty if the model has no such certificate, or the data no groups."""
    info = run.classifier.info
    if not info.series or run.unit != "group":
        return []
    groups = [str(each) for each in run.groups]
    table = replay(
        run.scored.probabilities, run.verdicts.gated, run.labels, groups, cap=info.series
    )
    return [_at_risk(run, table, each) for each in info.series_certificates]


def _at_risk(run: ModelRun, table: SeriesTable, certificate: Certificate) -> results.SeriesResult:
    guesses, accepted, frames = table.stop(certificate.threshold)
    outcomes = Outcomes(table.labels, guesses, accepted, run.classifier.critical)
    marked = {name: BOUNDS[name].count(outcomes) for name in certificate.bounds}
    found = {
        name: counted(fails, among=among, independent=np.ones_like(among))
        for name, (among, fails) in marked.items()
    }
    return results.SeriesResult(
        risk=certificate.risk,
        answered=float(accepted.mean()),
        mean_frames=float(frames.mean()),
        verdict=verdict(run, ((found[name], c.level) for name, c in certificate.bounds.items())),
        **results.by_bound(found),
    )

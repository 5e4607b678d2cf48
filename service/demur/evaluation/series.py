"""Replay each group of the data as one series, under each certificate for series."""

import numpy as np

from demur.evaluation import results
from demur.evaluation.cases import Cases
from demur.evaluation.classes import classes
from demur.evaluation.model_run import ModelRun
from demur.evaluation.subgroups import subgroups
from demur.evaluation.verdicts import verdict
from demur.policy.series import replay
from demur.schema.arrays import Ints
from demur.schema.manifest import Certificate


def series(run: ModelRun) -> list[results.SeriesResult]:
    return [_at_risk(run, *each) for each in replayed(run)]


def replayed(run: ModelRun) -> list[tuple[Certificate, Cases, Ints]]:
    """Each certificate, its decisions and the frames that they took. Empty without groups."""
    info = run.classifier.info
    if not info.series or run.unit != "group":
        return []
    groups = [str(each) for each in run.groups]
    table = replay(
        run.scored.probabilities, run.verdicts.gated, run.labels, groups, cap=info.series
    )
    first_rows = np.sort(np.unique(run.groups, return_index=True)[1])
    found = []
    for certificate in info.series_certificates:
        guesses, accepted, frames = table.stop(certificate.threshold)
        cases = Cases(
            labels=table.labels,
            guesses=guesses,
            accepted=accepted,
            calls=None,
            rows=first_rows,
            independent=np.ones_like(accepted),
            critical=run.classifier.critical,
            bounds=list(certificate.bounds),
        )
        found.append((certificate, cases, frames))
    return found


def _at_risk(
    run: ModelRun, certificate: Certificate, cases: Cases, frames: Ints
) -> results.SeriesResult:
    found = cases.rates()
    return results.SeriesResult(
        risk=certificate.risk,
        answered=float(cases.accepted.mean()),
        mean_frames=float(frames.mean()),
        verdict=verdict(run, ((found[name], c.level) for name, c in certificate.bounds.items())),
        classes=classes(run, cases),
        subgroups=subgroups(run, cases),
        **results.by_bound(found),
    )

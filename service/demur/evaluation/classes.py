"""The figures for each class."""

import numpy as np

from demur.evaluation.cases import Cases
from demur.evaluation.metrics import share
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import ClassResult


def classes(run: ModelRun, cases: Cases) -> list[ClassResult]:
    return [_of_class(run, cases, index) for index in range(len(run.classes))]


def _of_class(run: ModelRun, cases: Cases, index: int) -> ClassResult:
    made, critical = cases.outcomes, run.critical
    members, accepted = made.labels == index, made.accepted
    return ClassResult(
        name=run.classes[index],
        critical=bool(critical[index]),
        images=int(members.sum()),
        recall=share(~made.wrong, among=members),
        answered=share(accepted, among=members),
        errors=cases.rate(made.wrong, among=accepted & members),
        false_labels=cases.rate(made.wrong, among=accepted & (made.guesses == index)),
        missed=int(np.sum(members & accepted & critical[index] & ~critical[made.guesses])),
        calls=made.calls(members) if cases is run.served and run.terms.triage else None,
        bounds=cases.rates(within=members),
    )

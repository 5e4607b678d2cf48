"""The figures for each class."""

import numpy as np

from demur.evaluation.cases import Cases
from demur.evaluation.metrics import share
from demur.evaluation.model_run import ModelRun
from demur.evaluation.results import ClassResult


def classes(run: ModelRun, cases: Cases) -> list[ClassResult]:
    return [_of_class(run, cases, index) for index in range(len(run.classes))]


def _of_class(run: ModelRun, cases: Cases, index: int) -> ClassResult:
    members, accepted, critical = cases.labels == index, cases.accepted, run.critical
    return ClassResult(
        name=run.classes[index],
        critical=bool(critical[index]),
        images=int(members.sum()),
        recall=share(~cases.wrong, among=members),
        answered=share(accepted, among=members),
        errors=cases.rate(cases.wrong, among=accepted & members),
        false_labels=cases.rate(cases.wrong, among=accepted & (cases.guesses == index)),
        missed=int(np.sum(members & accepted & critical[index] & ~critical[cases.guesses])),
        calls=cases.calls.counts(members) if cases.calls else None,
        bounds=cases.rates(within=members),
    )

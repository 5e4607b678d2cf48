"""Certify one graph, through the same scorer and the same rule that serve it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.bundle.contents import ScoreTable
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy.certificate import (
    OutcomeCounts,
    certify,
    count_at_thresholds,
    policies_to_certify,
)
from demur.policy.conformal import set_threshold
from demur.policy.units import one_per_group
from demur.progress import SILENT, Progress
from demur.schema.arrays import Bools
from demur.schema.manifest import Calibration, Policy, Tuning


@dataclass(frozen=True)
class Tuned:
    tuning: Tuning
    table: ScoreTable


def drawn_units(data: LabelledImages, *, seed: int) -> LabelledImages:
    """The images that a certificate counts: one drawn from each group, or all without groups."""
    if not data.groups:
        return data
    return data.subset(np.flatnonzero(one_per_group(data.groups, seed=seed)))


def calibrate_graph(
    scorer: Scorer,
    tuned: Tuned,
    data: LabelledImages,
    *,
    classes: Sequence[str],
    policy: Policy,
    seed: int,
    progress: Progress = SILENT,
) -> tuple[Calibration, ScoreTable]:
    """Certify each risk on the calibration split, scoring one drawn image of each group."""
    data = drawn_units(data, seed=seed)
    tuning, critical = tuned.tuning, policy.critical_mask(classes)
    scores = score_images(scorer, tuning, data, critical, progress)
    table = ScoreTable(scores.evidence, data.labels, np.ones(len(data)))
    found, expected = (count_outcomes(each, tuning, critical) for each in (table, tuned.table))
    attempts = [
        certify(found, tune=expected, candidates=tuning.candidates, policy=each, unit=data.unit)
        for each in policies_to_certify(policy)
    ]
    level = 1 - policy.risk
    calibration = Calibration(
        unit=data.unit,
        class_counts=tuple(np.bincount(data.labels, minlength=len(classes)).tolist()),
        certificates=tuple(each for each in attempts if each),
        set_level=level,
        set_threshold=set_threshold(
            scores.probabilities[np.arange(len(data)), data.labels], level=level
        ),
    )
    return calibration, table


def count_outcomes(table: ScoreTable, tuning: Tuning, critical: Bools) -> OutcomeCounts:
    return count_at_thresholds(
        table.evidence,
        table.labels,
        weights=table.weights,
        candidates=tuning.candidates,
        gates=tuning.gates,
        critical=critical,
    )

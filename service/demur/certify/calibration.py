"""Certify one graph, through the same scorer and the same rules that serve it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.claims.binomial import ONE_SAMPLE
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy.conformal import set_threshold
from demur.policy.rules import certify, outcomes_under
from demur.policy.scored import ScoreTable
from demur.policy.series import as_series
from demur.policy.units import Setting, Units, one_per_group, share_of_group
from demur.progress import SILENT, Progress
from demur.schema.arrays import Floats, Ints
from demur.schema.manifest import Calibration, Claim, Policy, Shortfall, Tuning
from demur.scores.combine import Evidence


@dataclass(frozen=True)
class Tuned:
    tuning: Tuning
    table: ScoreTable


def drawn_rows(data: LabelledImages, seed: int) -> Ints:
    """The images that a certificate counts: one drawn from each group, or all without groups."""
    return np.flatnonzero(one_per_group(data.units, seed=seed))


def score_table(
    evidence: Evidence, probabilities: Floats | None, data: LabelledImages, policy: Policy
) -> ScoreTable:
    sites = data.values.get(policy.strata or "") if policy.sites else None
    return ScoreTable(
        evidence,
        data.labels,
        share_of_group(data.units),
        sites=None if sites is None else np.array(sites, dtype=object),
        probabilities=probabilities,
        groups=np.unique(np.asarray(data.units), return_inverse=True)[1],
    )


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
    """Certify the rules on one drawn image of each group, and on each group as a series."""
    setting = Setting(classes, policy, tuned.tuning.gates, tuned.tuning.candidates)
    scores = score_images(scorer, tuned.tuning, data, setting.critical, progress)
    every = score_table(scores.evidence, scores.probabilities, data, policy)
    rows = drawn_rows(data, seed)
    drawn = every.as_units(rows)
    images, tune = (Units.of_images(each, setting, data.unit) for each in (drawn, tuned.table))
    found = [*certify(policy, images, tune, ONE_SAMPLE)]
    if policy.series:
        has_series = tuned.table.groups is not None and tuned.table.weights.min() < 1
        tune_series = as_series(tuned.table, setting) if has_series else None
        found += certify(policy, as_series(every, setting), tune_series, ONE_SAMPLE)
    *class_counts, others = np.bincount(drawn.labels, minlength=len(classes) + 1).tolist()
    known, level = rows[drawn.labels < len(classes)], 1 - policy.risk
    calibration = Calibration(
        unit=data.unit,
        class_counts=tuple(class_counts),
        other_count=others,
        group_size=float(np.mean(1 / every.weights)),
        claims=tuple(each for each in found if isinstance(each, Claim)),
        shortfalls=tuple(each for each in found if isinstance(each, Shortfall)),
        set_level=level,
        set_threshold=set_threshold(scores.probabilities[known, data.labels[known]], level=level),
    )
    if data.groups:
        claims = _with_image_rates(calibration, Units.of_images(every, setting, "image"), policy)
        calibration = calibration.model_copy(update={"claims": tuple(claims)})
    return calibration, replace(drawn, probabilities=None, groups=None)


def _with_image_rates(calibration: Calibration, images: Units, policy: Policy) -> Iterator[Claim]:
    """Record the share accepted of all images, in which a large group weighs more."""
    for claims in calibration.certified("label"):
        outcomes = outcomes_under(policy, images, claims)
        for name, claim in claims.items():
            rate = float(outcomes.accepted[outcomes.within(name)].mean())
            yield claim.model_copy(update={"image_accept_rate": rate})
    yield from (each for each in calibration.claims if each.series or each.rule != "label")

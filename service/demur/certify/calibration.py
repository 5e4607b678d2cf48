"""Certify one graph, through the same scorer and the same rules that serve it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.claims.binomial import ONE_SAMPLE, AnyTimeTest, BinomialTest
from demur.datasets.exports import is_audit
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy.conformal import set_threshold
from demur.policy.repeats import ShownFrames
from demur.policy.rules import image_rules, outcomes_under, rules_asked
from demur.policy.scored import ScoreTable
from demur.policy.series import as_series, rows_of_series
from demur.policy.strata import certify
from demur.policy.units import Setting, Units, one_per_group, share_of_group
from demur.progress import SILENT, Progress
from demur.schema.arrays import Floats, Ints
from demur.schema.manifest import Calibration, Claim, Policy, Shortfall, Tuning
from demur.scores.combine import Evidence


@dataclass(frozen=True)
class Tuned:
    tuning: Tuning
    table: ScoreTable
    is_new: bool = True
    """False keeps the gates, since a new instrument stays foreign until a user says otherwise."""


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


def with_repeats(table: ScoreTable, data: LabelledImages, policy: Policy) -> ScoreTable:
    """Mark the frames that a series would find to be repeats."""
    if not policy.series or table.groups is None:
        return table
    repeats = np.zeros(len(data), bool)
    for rows in rows_of_series(table.groups):
        shown, first = ShownFrames(), rows[: policy.series]
        repeats[first] = [shown.is_repeat(pixels) for pixels in data.pixels(first)]
    return replace(table, repeats=repeats)


def sample_test(data: LabelledImages) -> BinomialTest:
    """An audit export grows, and is tried again until it passes."""
    return AnyTimeTest() if any(map(is_audit, data.names)) else ONE_SAMPLE


def calibrate_graph(
    scorer: Scorer,
    tuned: Tuned,
    data: LabelledImages,
    *,
    classes: Sequence[str],
    policy: Policy,
    seed: int,
    progress: Progress = SILENT,
) -> tuple[Tuning, Calibration, ScoreTable]:
    """Certify the rules on one drawn image of each group, and on each group as a series.

    The tuning comes back with the gates that were placed here.
    """
    setting = Setting(classes, policy, tuned.tuning.gates, tuned.tuning.candidates)
    scores = score_images(scorer, tuned.tuning, data, setting.critical, progress)
    every = score_table(scores.evidence, scores.probabilities, data, policy)
    rows, test = drawn_rows(data, seed), sample_test(data)
    drawn = every.as_units(rows)
    gates, rules = image_rules(setting, drawn, tuned.table, data.unit, test, new_gates=tuned.is_new)
    setting = replace(setting, gates=gates)
    if policy.series:
        has_series = tuned.table.groups is not None and tuned.table.weights.min() < 1
        tune_series = as_series(tuned.table, setting) if has_series else None
        series = as_series(with_repeats(every, data, policy), setting)
        rules += rules_asked(policy, series, tune_series)
    found = [each for rule in rules for each in certify(rule, test)]
    *class_counts, others = np.bincount(drawn.labels, minlength=len(classes) + 1).tolist()
    known, level = rows[drawn.labels < len(classes)], 1 - policy.risk
    calibration = Calibration(
        unit=data.unit,
        class_counts=tuple(class_counts),
        other_count=others,
        group_size=float(np.mean(1 / every.weights)),
        claims=tuple(each for each in found if isinstance(each, Claim)),
        shortfalls=tuple(each for each in found if isinstance(each, Shortfall)),
        may_grow=not test.is_read_once,
        labels_differ=any(rule.units.labels_differ for rule in rules),
        set_level=level,
        set_threshold=set_threshold(scores.probabilities[known, data.labels[known]], level=level),
    )
    if data.groups:
        claims = _with_image_rates(calibration, Units.of_images(every, setting, "image"), policy)
        calibration = calibration.model_copy(update={"claims": tuple(claims)})
    tuning = tuned.tuning.model_copy(update={"gates": gates})
    kept = replace(drawn, weights=every.weights[rows], probabilities=None, groups=None)
    return tuning, calibration, kept


def _with_image_rates(calibration: Calibration, images: Units, policy: Policy) -> Iterator[Claim]:
    """Record the share accepted of all images, in which a large group weighs more."""
    for claims in calibration.certified("label"):
        outcomes = outcomes_under(policy, images, claims)
        for name, claim in claims.items():
            rate = float(outcomes.accepted[outcomes.within(name)].mean())
            yield claim.model_copy(update={"image_accept_rate": rate})
    yield from (each for each in calibration.claims if each.series or each.rule != "label")

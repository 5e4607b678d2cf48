"""Certify one graph, through the same scorer and the same rule that serve it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.contents import Bundle, ScoreTable
from demur.datasets.labelled import LabelledImages
from demur.inference.dataset_scores import score_images
from demur.inference.scorer import Scorer
from demur.policy import series, strata
from demur.policy.certificate import (
    FixedSequence,
    outcomes_at_thresholds,
    policies_to_certify,
    pooled_sequence,
)
from demur.policy.conformal import set_threshold
from demur.policy.decision import decide, gated
from demur.policy.triage import certify_triage, critical_score
from demur.policy.units import one_per_group, share_of_group
from demur.progress import SILENT, Progress
from demur.schema.answer import Unit
from demur.schema.arrays import Floats, Ints
from demur.schema.manifest import Calibration, Certificate, Gates, Policy, Precision, Tuning
from demur.scores.combine import Evidence


@dataclass(frozen=True)
class Tuned:
    tuning: Tuning
    table: ScoreTable


@dataclass(frozen=True)
class Tests:
    """The tests behind a graph's certificates. A bundle stores all that it takes to repeat them."""

    tuned: Tuned
    calibration: ScoreTable
    classes: Sequence[str]
    policy: Policy
    unit: Unit

    @classmethod
    def of(cls, bundle: Bundle, precision: Precision) -> Self:
        manifest, graph = bundle.manifest, bundle.manifest.graphs[precision]
        tuned = Tuned(graph.tuning, bundle.scores(precision, "tune"))
        table = bundle.scores(precision, "calibration")
        return cls(tuned, table, manifest.classes, manifest.policy, graph.calibration.unit)

    def pooled(self, policy: Policy) -> FixedSequence:
        found, expected = (each.pooled for each in self._outcomes)
        candidates = self.tuned.tuning.candidates
        return pooled_sequence(
            found, tune=expected, candidates=candidates, policy=policy, unit=self.unit
        )

    def of_strata(self, policy: Policy) -> dict[str, FixedSequence]:
        (found, expected), candidates = self._outcomes, self.tuned.tuning.candidates
        return strata.stratum_sequences(
            found, tune=expected, candidates=candidates, policy=policy, unit=self.unit
        )

    def of_series(self, policy: Policy) -> FixedSequence:
        assert self.calibration.series
        critical = policy.critical_mask(self.classes)
        return series.series_sequence(
            self.calibration.series, tune=self.tuned.table.series, critical=critical, policy=policy
        )

    def certificates(self) -> list[Certificate]:
        attempts = (
            strata.certify_strata(self._outcomes[0], self.of_strata(each))
            if each.strata
            else self.pooled(each).certificate()
            for each in policies_to_certify(self.policy)
        )
        return [each for each in attempts if each]

    def series_certificates(self) -> list[Certificate]:
        if (table := self.calibration.series) is None:
            return []
        tests = map(self.of_series, policies_to_certify(self.policy))
        return [found for test in tests if (found := series.certify_series(table, test))]

    @cached_property
    def _outcomes(self) -> list[strata.StratifiedOutcomes]:
        """Of the calibration split, then the tune split."""
        tuning, critical = self.tuned.tuning, self.policy.critical_mask(self.classes)
        return [
            strata.StratifiedOutcomes(
                outcomes_at_thresholds(
                    table.evidence,
                    table.labels,
                    candidates=tuning.candidates,
                    gates=tuning.gates,
                    critical=critical,
                ),
                table.weights,
                strata.stratum_of(self.policy, self.classes, table.evidence.guess, table.sources),
            )
            for table in (self.calibration, self.tuned.table)
        ]


def drawn_units(data: LabelledImages, *, seed: int) -> LabelledImages:
    """The images that a certificate counts: one drawn from each group, or all without groups."""
    return data.subset(_drawn_rows(data, seed))


def score_table(
    evidence: Evidence, probabilities: Floats, data: LabelledImages, gates: Gates, policy: Policy
) -> ScoreTable:
    """What `policy` needs to know of every image of a split."""
    replayed = None
    if policy.series:
        stopped = gated(evidence, gates)
        replayed = series.replay(probabilities, stopped, data.labels, data.units, cap=policy.series)
    sources = data.values[policy.strata] if policy.strata and policy.sources else None
    return ScoreTable(evidence, data.labels, share_of_group(data.units), sources, replayed)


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
    """Certify each risk, and triage, on one drawn image of each group; and series on all."""
    gates, critical = tuned.tuning.gates, policy.critical_mask(classes)
    scores = score_images(scorer, tuned.tuning, data, critical, progress)
    every = score_table(scores.evidence, scores.probabilities, data, gates, policy)
    rows = _drawn_rows(data, seed)
    table, probabilities = _of_units(every, rows), scores.probabilities[rows]
    tests = Tests(tuned, table, classes, policy, data.unit)
    certificates = tests.certificates()
    if data.groups:
        certificates = [_with_image_rates(each, every, tests) for each in certificates]
    *class_counts, others = np.bincount(table.labels, minlength=len(classes) + 1).tolist()
    known, level = np.flatnonzero(table.labels < len(classes)), 1 - policy.risk
    calibration = Calibration(
        unit=data.unit,
        class_counts=tuple(class_counts),
        other_count=others,
        group_size=float(np.mean(1 / every.weights)),
        certificates=tuple(certificates),
        set_level=level,
        set_threshold=set_threshold(probabilities[known, table.labels[known]], level=level),
        triage=certify_triage(
            critical_score(probabilities, critical),
            table.labels,
            gated=gated(table.evidence, gates),
            critical=critical,
            policy=policy,
            unit=data.unit,
        ),
        series_certificates=tuple(tests.series_certificates()),
    )
    return calibration, table


def _drawn_rows(data: LabelledImages, seed: int) -> Ints:
    if not data.groups:
        return np.arange(len(data))
    return np.flatnonzero(one_per_group(data.groups, seed=seed))


def _of_units(table: ScoreTable, rows: Ints) -> ScoreTable:
    columns = {each.name: getattr(table.evidence, each.name) for each in fields(Evidence)}
    evidence = Evidence(**{name: each[rows] for name, each in columns.items() if each is not None})
    sources = table.sources and [table.sources[row] for row in rows]
    return ScoreTable(evidence, table.labels[rows], np.ones(len(rows)), sources, table.series)


def _with_image_rates(certificate: Certificate, every: ScoreTable, tests: Tests) -> Certificate:
    """Record the share accepted of all images, in which a large group weighs more."""
    policy, classes = tests.policy, tests.classes
    names = strata.stratum_of(policy, classes, every.evidence.guess, every.sources)
    accepted = decide(
        every.evidence,
        gates=tests.tuned.tuning.gates,
        threshold=strata.thresholds(certificate, names),
        critical=policy.critical_mask(classes),
    ).accepted
    members = np.asarray(names)
    own = certificate.strata and {
        name: each.model_copy(update={"image_accept_rate": float(accepted[members == name].mean())})
        for name, each in certificate.strata.items()
    }
    return certificate.model_copy(
        update={"image_accept_rate": float(accepted.mean()), "strata": own}
    )

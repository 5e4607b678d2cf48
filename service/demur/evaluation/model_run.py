"""What a model did with each of a set of labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.seen import Seen
from demur.certify.calibration import score_table
from demur.datasets.labelled import LabelledImages
from demur.evaluation.cases import Cases
from demur.evaluation.results import DataIdentity
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages, score_images
from demur.inference.terms import Terms
from demur.policy.bounds import levels
from demur.policy.decision import Verdicts, decide
from demur.policy.rules import outcomes_under
from demur.policy.scored import ScoreTable
from demur.policy.series import as_series, rows_of_series
from demur.policy.strata import cuts_under
from demur.policy.units import Setting, Units, one_per_group
from demur.progress import SILENT, Progress
from demur.schema.answer import OTHER, CertifiedBound, Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.certificates import Certificate
from demur.schema.manifest import Certified, Policy


@dataclass(frozen=True)
class ModelRun:
    classifier: Classifier
    terms: Terms
    series_terms: Terms | None
    scored: ScoredImages
    table: ScoreTable
    names: Sequence[str]
    values: Mapping[str, Sequence[str]]
    """Each image's cell in the columns that divide it into subgroups."""
    unit: Unit
    independent: Bools
    """Marks one random image of each group. Only these count towards a bound or a test."""
    seen: int
    calibration_images: int | None
    data: DataIdentity

    @classmethod
    def of(
        cls,
        model: Classifier,
        data: LabelledImages,
        risk: float | None = None,
        progress: Progress = SILENT,
        *,
        by: Sequence[str] = (),
        name: str = "",
        left_out: int = 0,
        seed: int = 0,
    ) -> Self:
        """Run the model. No pixels are kept, so that one set of images is in memory at a time."""
        tuning, seen = model.graph.tuning, Seen.of(model.bundle)
        reused = seen.matches_calibration(data)
        scored = score_images(model.scorer, tuning, data, model.critical, progress)
        return cls(
            classifier=model,
            terms=model.terms(usual_risk=risk),
            series_terms=model.terms(usual_risk=risk, series=True) if model.policy.series else None,
            scored=scored,
            table=score_table(scored.evidence, scored.probabilities, data, model.policy),
            names=data.names,
            values={each: data.values[each] for each in by if each in data.values},
            unit=data.unit,
            independent=one_per_group(data.units, seed=seed).astype(bool),
            seen=int(seen.matches(data).sum()),
            calibration_images=None if reused is None else int(reused.sum()),
            data=DataIdentity(name=name, fingerprint=_fingerprint(data), left_out=left_out),
        )

    @property
    def certificate(self) -> Certificate | None:
        return self.terms.certificate

    @property
    def series_certificate(self) -> Certificate | None:
        return self.series_terms.certificate if self.series_terms else None

    @property
    def labels(self) -> Ints:
        return self.table.labels

    @property
    def groups(self) -> Ints:
        assert self.table.groups is not None
        return self.table.groups

    @property
    def guesses(self) -> Ints:
        return self.scored.evidence.guess

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.guesses != self.labels)

    @cached_property
    def verdicts(self) -> Verdicts:
        cut = cuts_under(self.terms.labels, self.images.undecided.strata)("accept_from")
        gates, critical = self._setting.gates, self.classifier.critical
        return decide(self.scored.evidence, gates=gates, threshold=cut, critical=critical)

    @property
    def policy(self) -> Policy:
        return self.classifier.policy

    @cached_property
    def classes(self) -> list[str]:
        """The model's, and then `other` if this data or the calibration split has any."""
        own = self.classifier.info.classes
        has_other = self.classifier.graph.calibration.other_count or len(own) in self.labels
        return [*own, OTHER] if has_other else own

    @cached_property
    def critical(self) -> Bools:
        """Marks the critical ones among `classes`."""
        return self.policy.critical_mask(self.classes)

    @cached_property
    def known(self) -> Bools:
        """The images that accuracy counts: those not labelled `other`, unless all are."""
        known = self.labels < len(self.classifier.info.classes)
        return known if known.any() else ~known

    @property
    def truly_critical(self) -> Bools:
        return self.critical[self.labels]

    @cached_property
    def critical_score(self) -> Floats:
        return np.asarray(self.scored.probabilities.sum(1, where=self.classifier.critical))

    @cached_property
    def images(self) -> Units:
        return Units.of_images(self.table, self._setting, self.unit)

    @cached_property
    def series(self) -> Units | None:
        """Each group, replayed as one series. None without groups, or a model for series."""
        is_possible = self.policy.series and self.unit == "group"
        return as_series(self.table, self._setting) if is_possible else None

    @cached_property
    def claimed(self) -> dict[str, CertifiedBound]:
        """Every bound that is claimed of single images, with its level and calibration counts."""
        labels, rule = self.certificate, self.classifier.info.triage
        return (labels.bounds if labels else {}) | (rule.bounds if rule else {})

    @property
    def limits(self) -> dict[str, float]:
        return {name: count.level for name, count in self.claimed.items()}

    @cached_property
    def served(self) -> Cases:
        """The images as they are served, with the bounds on both labels and triage."""
        cases = self.under(self.terms.labels, self.terms.triage)
        return replace(cases, bounds=[*{**levels(self.policy), **self.claimed}])

    def under(self, *certified: Certified, series: bool = False) -> Cases:
        """The images, or the series, as these claims decide them."""
        units, rows, independent = self.images, np.arange(len(self.labels)), self.independent
        if series:
            assert self.series
            units, rows = self.series, np.array([each[0] for each in rows_of_series(self.groups)])
            independent = np.ones(len(rows), bool)
        return Cases(
            outcomes_under(self.policy, units, *certified),
            rows,
            independent,
            bounds=[name for claims in certified if claims for name in claims[None].bounds],
            flatters=bool(self.seen or self.calibration_images),
        )

    def at_each_risk(self, *, series: bool = False) -> list[tuple[Certified, Cases]]:
        """Each set of claims on labels that this data can check, and what it decides."""
        if series and (self.series is None or self.series.labels_differ):
            return []
        certified = self.classifier.graph.calibration.certified("label", series=series)
        return [(claims, self.under(claims, series=series)) for claims in certified]

    def at_site(self, site: str) -> Self:
        sites = np.full(len(self.labels), site, dtype=object)
        return replace(self, table=replace(self.table, sites=sites))

    @property
    def _setting(self) -> Setting:
        return Setting(
            self.classifier.info.classes, self.policy, self.classifier.graph.tuning.gates, ()
        )


def _fingerprint(data: LabelledImages) -> str:
    names = [name.encode(errors="surrogatepass") for name in data.classes]
    rows = (digest + names[label] for digest, label in zip(data.digests, data.labels, strict=True))
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()[:12]

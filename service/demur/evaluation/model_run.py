"""What a model did with each of a set of labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.seen import Seen
from demur.datasets.labelled import LabelledImages
from demur.evaluation.cases import Cases
from demur.evaluation.results import DataIdentity
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages, score_images
from demur.policy import strata, triage
from demur.policy.bounds import levels
from demur.policy.certificate import certificate_at
from demur.policy.decision import Verdicts, decide
from demur.policy.units import one_per_group
from demur.progress import SILENT, Progress
from demur.schema.answer import OTHER, Unit
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BoundCount, Certificate, Policy


@dataclass(frozen=True)
class ModelRun:
    classifier: Classifier
    certificate: Certificate | None
    series_certificate: Certificate | None
    scored: ScoredImages
    names: Sequence[str]
    labels: Ints
    values: Mapping[str, Sequence[str]]
    """Each image's cell in the columns that divide it into subgroups."""
    sources: Sequence[str] | None
    """Each image's cell in the column of the model's strata."""
    unit: Unit
    groups: Ints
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
        policy = model.bundle.manifest.policy
        risk, column = risk or policy.risk, policy.strata if policy.sources else None
        return cls(
            classifier=model,
            certificate=certificate_at(model.info.certificates, risk),
            series_certificate=certificate_at(model.info.series_certificates, risk),
            scored=score_images(model.scorer, tuning, data, model.critical, progress),
            names=data.names,
            labels=data.labels,
            values={each: data.values[each] for each in by if each in data.values},
            sources=data.values.get(column) if column else None,
            unit=data.unit,
            groups=np.unique(np.asarray(data.units), return_inverse=True)[1],
            independent=one_per_group(data.units, seed=seed).astype(bool),
            seen=int(seen.matches(data).sum()),
            calibration_images=None if reused is None else int(reused.sum()),
            data=DataIdentity(name=name, fingerprint=_fingerprint(data), left_out=left_out),
        )

    @property
    def guesses(self) -> Ints:
        return self.scored.evidence.guess

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.guesses != self.labels)

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.verdicts_under(self.certificate)

    @property
    def policy(self) -> Policy:
        return self.classifier.bundle.manifest.policy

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
        return triage.critical_score(self.scored.probabilities, self.classifier.critical)

    @cached_property
    def calls(self) -> triage.Calls | None:
        if (rule := self.classifier.info.triage) is None:
            return None
        return triage.calls(self.critical_score, gated=self.verdicts.gated, rule=rule)

    @cached_property
    def strata(self) -> Sequence[str]:
        return strata.stratum_of(self.policy, self.classes, self.guesses, self.sources)

    @cached_property
    def claimed(self) -> dict[str, BoundCount]:
        """Every bound that is claimed of single images, with its level and calibration counts."""
        labels, rule = self.certificate, self.classifier.info.triage
        return (labels.bounds if labels else {}) | (rule.bounds if rule else {})

    @property
    def limits(self) -> dict[str, float]:
        return {name: count.level for name, count in self.claimed.items()}

    @cached_property
    def served(self) -> Cases:
        """The images as they are served, with the bounds on both labels and triage."""
        cases = self.under(self.certificate)
        return replace(cases, bounds=[*cases.bounds, *self.triaged.bounds])

    @cached_property
    def triaged(self) -> Cases:
        rule = self.classifier.info.triage
        return replace(self.under(self.certificate), bounds=list(rule.bounds if rule else ()))

    def under(self, certificate: Certificate | None) -> Cases:
        """The images as they are labelled under one certificate, with its bounds."""
        return Cases(
            labels=self.labels,
            guesses=self.guesses,
            accepted=self.verdicts_under(certificate).accepted,
            calls=self.calls,
            rows=np.arange(len(self.labels)),
            independent=self.independent,
            critical=self.classifier.critical,
            bounds=list(certificate.bounds if certificate else levels(self.policy)),
        )

    def verdicts_under(self, certificate: Certificate | None) -> Verdicts:
        thresholds = strata.thresholds(certificate, self.strata)
        if certificate and certificate.strata and self.policy.sources and self.sources is None:
            # Foreign images name no source, and might come from any.
            thresholds[:] = min(each.threshold for each in certificate.strata.values())
        return decide(
            self.scored.evidence,
            gates=self.classifier.graph.tuning.gates,
            threshold=thresholds,
            critical=self.classifier.critical,
        )


def _fingerprint(data: LabelledImages) -> str:
    names = [name.encode(errors="surrogatepass") for name in data.classes]
    rows = (digest + names[label] for digest, label in zip(data.digests, data.labels, strict=True))
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()[:12]

"""A model run on labelled images: what it did with each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from demur.bundle.seen import Seen
from demur.datasets.labelled import LabelledImages
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages
from demur.policy.decision import Verdicts, decide
from demur.policy.units import one_per_group
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Ints
from demur.schema.manifest import Certificate


@dataclass(frozen=True)
class ModelRun:
    classifier: Classifier
    certificate: Certificate | None
    scored: ScoredImages
    names: Sequence[str]
    labels: Ints
    unit: Unit
    independent: Bools
    """One image of each group, drawn blindly. Only these count towards a bound or a test."""
    seen: int
    calibration_images: int | None

    @classmethod
    def of(
        cls,
        classifier: Classifier,
        certificate: Certificate | None,
        data: LabelledImages,
        scored: ScoredImages,
        *,
        record: Seen,
    ) -> Self:
        """Keeps none of the pixels, so that only one set of images is in memory at a time."""
        drawn = one_per_group(data.units, seed=0).astype(bool)
        counts = int(record.matches(data).sum()), record.count_calibration_images(data)
        return cls(
            classifier, certificate, scored, data.names, data.labels, data.unit, drawn, *counts
        )

    @property
    def guesses(self) -> Ints:
        return self.scored.evidence.guess

    @cached_property
    def wrong(self) -> Bools:
        wrong: Bools = self.guesses != self.labels
        return wrong

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.verdicts_under(self.certificate)

    def verdicts_under(self, certificate: Certificate | None) -> Verdicts:
        return decide(
            self.scored.evidence,
            gates=self.classifier.graph.tuning.gates,
            threshold=certificate.threshold if certificate else None,
            critical=self.classifier.critical,
        )

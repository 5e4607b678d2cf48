"""What a model did with each of a set of labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.seen import Seen
from demur.datasets.labelled import LabelledImages
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages, score_images
from demur.policy.bounds import BOUNDS
from demur.policy.bounds.base import Outcomes
from demur.policy.decision import Verdicts, decide
from demur.policy.units import one_per_group
from demur.progress import SILENT, Progress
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
    """Marks one random image of each group. Only these count towards a bound or a test."""
    seen: int
    calibration_images: int | None

    @classmethod
    def of(
        cls,
        model: Classifier,
        data: LabelledImages,
        risk: float | None = None,
        progress: Progress = SILENT,
    ) -> Self:
        """Run the model. No pixels are kept, so that one set of images is in memory at a time."""
        tuning, seen = model.graph.tuning, Seen.of(model.bundle)
        scored = score_images(model.scorer, tuning, data, model.critical, progress)
        drawn = one_per_group(data.units, seed=0).astype(bool)
        counts = int(seen.matches(data).sum()), seen.count_calibration_images(data)
        certificate = model.certificate(risk)
        return cls(model, certificate, scored, data.names, data.labels, data.unit, drawn, *counts)

    @property
    def guesses(self) -> Ints:
        return self.scored.evidence.guess

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.guesses != self.labels)

    @cached_property
    def verdicts(self) -> Verdicts:
        return self.verdicts_under(self.certificate)

    def bounds_under(self, certificate: Certificate) -> dict[str, tuple[Bools, Bools]]:
        """Each bound's `count`: the images that it counts among, and those that fail."""
        accepted = self.verdicts_under(certificate).accepted
        outcomes = Outcomes(self.labels, self.guesses, accepted, self.classifier.critical)
        return {name: BOUNDS[name].count(outcomes) for name in certificate.bounds}

    def verdicts_under(self, certificate: Certificate | None) -> Verdicts:
        return decide(
            self.scored.evidence,
            gates=self.classifier.graph.tuning.gates,
            threshold=certificate.threshold if certificate else None,
            critical=self.classifier.critical,
        )

"""What a model did with each of a set of labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from demur.bundle.seen import Seen
from demur.datasets.labelled import LabelledImages
from demur.evaluation.results import DataIdentity
from demur.inference.classifier import Classifier
from demur.inference.dataset_scores import ScoredImages, score_images
from demur.policy.bounds import BOUNDS, levels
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
    values: Mapping[str, Sequence[str]]
    """Each image's cell in the columns that divide it into subgroups."""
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
        name: str = "",
        left_out: int = 0,
    ) -> Self:
        """Run the model. No pixels are kept, so that one set of images is in memory at a time."""
        tuning, seen = model.graph.tuning, Seen.of(model.bundle)
        reused = seen.matches_calibration(data)
        return cls(
            classifier=model,
            certificate=model.certificate(risk),
            scored=score_images(model.scorer, tuning, data, model.critical, progress),
            names=data.names,
            labels=data.labels,
            values=data.values,
            unit=data.unit,
            groups=np.unique(np.asarray(data.units), return_inverse=True)[1],
            independent=one_per_group(data.units, seed=0).astype(bool),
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

    @cached_property
    def limits(self) -> dict[str, float]:
        """The level of every bound that the served rule claims."""
        counts = self.certificate.bounds if self.certificate else {}
        return {name: each.level for name, each in counts.items()}

    @cached_property
    def served_bounds(self) -> dict[str, tuple[Bools, Bools]]:
        return self.bounds_under(self.certificate)

    def bounds_under(self, certificate: Certificate | None) -> dict[str, tuple[Bools, Bools]]:
        """Each bound's `count`: the images that it counts among, and those that fail."""
        accepted = self.verdicts_under(certificate).accepted
        outcomes = Outcomes(self.labels, self.guesses, accepted, self.classifier.critical)
        names = (
            certificate.bounds if certificate else levels(self.classifier.bundle.manifest.policy)
        )
        return {name: BOUNDS[name].count(outcomes) for name in names}

    def verdicts_under(self, certificate: Certificate | None) -> Verdicts:
        return decide(
            self.scored.evidence,
            gates=self.classifier.graph.tuning.gates,
            threshold=certificate.threshold if certificate else None,
            critical=self.classifier.critical,
        )


def _fingerprint(data: LabelledImages) -> str:
    names = [name.encode(errors="surrogatepass") for name in data.classes]
    rows = (digest + names[label] for digest, label in zip(data.digests, data.labels, strict=True))
    return hashlib.sha256(b"\0".join(sorted(rows))).hexdigest()[:12]

"""Score a data set as the server would, keeping a few numbers an image and no graph outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.datasets.labelled import LabelledImages
from demur.inference.scorer import Scorer
from demur.progress import SILENT, Progress
from demur.schema.arrays import Bools, Floats, Pixels
from demur.schema.errors import InferenceError
from demur.schema.manifest import Tuning
from demur.scores.combine import Evidence, ood_score, tuned_scores
from demur.scores.joint import JOINT
from demur.scores.method_scores import MethodScores


@dataclass(frozen=True)
class ScoredImages:
    evidence: Evidence
    probabilities: Floats
    deferrals: dict[str, Floats]
    """Every score that could drive the critical gate."""
    ood_scores: dict[str, Floats]
    """Each method's OOD score, not only the one that is served."""
    per_class: Floats | None
    """C_k, shaped (images, classes)."""


def score_images(
    scorer: Scorer,
    tuning: Tuning,
    data: LabelledImages,
    critical: Bools,
    progress: Progress = SILENT,
) -> ScoredImages:
    evidence, probabilities, deferrals, ood_scores, per_class = [], [], [], [], []
    size = scorer.batch_size(data.store.shape[1:])
    with progress.steps("Scoring images", len(data)) as advance:
        for number, pixels in enumerate(data.batches(size)):
            names = data.names[number * size : (number + 1) * size]
            by_method = _score_naming_failures(scorer, pixels, names)
            scores = tuned_scores(by_method, tuning, critical)
            evidence.append(asdict(scores.evidence))
            probabilities.append(scores.probabilities)
            deferrals.append(scores.deferrals)
            ood_scores.append({name: ood_score(by_method, name) for name in (*by_method, JOINT)})
            if scores.uncertainty and scores.uncertainty.per_class:
                per_class.append(scores.uncertainty.per_class.c)
            advance(len(pixels))
    return ScoredImages(
        evidence=Evidence(**_joined(evidence)),
        probabilities=np.concatenate(probabilities),
        deferrals=_joined(deferrals),
        ood_scores=_joined(ood_scores),
        per_class=np.concatenate(per_class) if per_class else None,
    )


def _score_naming_failures(
    scorer: Scorer, pixels: Pixels, names: Iterable[str]
) -> dict[str, MethodScores]:
    try:
        return scorer.score(pixels)
    except InferenceError:
        for image, name in zip(pixels, names, strict=True):
            try:
                scorer.score(image[None])
            except InferenceError as error:
                raise InferenceError(
                    f"{name!r}: {error} Remove it from the data, or rebuild the model."
                ) from error
        raise


def _joined(parts: Sequence[Mapping[str, NDArray[Any] | None]]) -> dict[str, NDArray[Any]]:
    return {
        name: np.concatenate([array for part in parts if (array := part[name]) is not None])
        for name, first in parts[0].items()
        if first is not None
    }

"""The accepted errors as pictures. Only on request: images and their names can be private."""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from demur.datasets import Example
from demur.datasets.decoding import decode
from demur.evaluation.model_run import ModelRun

_MOST = 60
_SIDE = 160


def accepted_errors(run: ModelRun, examples: Sequence[Example]) -> Iterator[dict[str, object]]:
    """Yield the surest ones first. A series is shown by its first frame."""
    info, images = run.classifier.info, {each.name: each for each in examples}
    small = {"size": _SIDE, "width": None, "scaling": None}
    preprocessing = info.preprocessing.model_copy(update=small)
    confidence, cases = run.confidence, run.served[0]
    made = cases.outcomes
    wrong = np.flatnonzero(made.wrong & made.accepted)
    for case in wrong[np.argsort(-confidence[cases.rows[wrong]], kind="stable")][:_MOST]:
        row = cases.rows[case]
        example, file = images[run.names[row]], io.BytesIO()
        pixels = decode(example.image, preprocessing, frame=example.frame)
        Image.fromarray(pixels).save(file, "JPEG", quality=85)
        yield {
            "name": run.names[row],
            "label": run.classes[made.labels[case]],
            "guess": run.classes[made.guesses[case]],
            "confidence": confidence[row],
            "jpeg": base64.b64encode(file.getvalue()).decode(),
        }

"""The accepted errors as pictures. Only on request: images and their names can be private."""

import base64
import io

import numpy as np
from PIL import Image

from demur.datasets import Example
from demur.images import Channels, read_pixels
from demur.reporting.html.blocks import section
from demur.reporting.html.markup import Markup, tag
from demur.reporting.html.report_data import ReportData
from demur.schema.manifest import Preprocessing

_MOST = 60
_SIDE = 160


def accepted_errors(report: ReportData) -> Markup:
    run, title = report.run, "Accepted errors"
    rows = np.flatnonzero(run.wrong & run.verdicts.accepted)
    if not len(rows):
        return section(title, note="No accepted image was misclassified.")
    count = f"Accepted and misclassified: {len(rows):,}."
    if report.pictured is None:
        hint = "This report holds no image and no file name. demur evaluate --thumbnails adds them."
        return section(title, note=f"{count} {hint}")
    info, examples = (
        run.classifier.info,
        {example.name: example for example in report.pictured},
    )
    preprocessing = info.preprocessing.model_copy(update={"size": _SIDE})
    confidence = run.scored.probabilities.max(axis=1)
    cards = [
        tag(
            "figure",
            tag("img", src=_data_url(examples[run.names[row]], preprocessing), alt=""),
            tag(
                "figcaption",
                tag("strong", f"Is {info.classes[run.labels[row]]}"),
                tag(
                    "span",
                    f"Called {info.classes[run.guesses[row]]}, {confidence[row]:.1%}",
                ),
                tag("small", run.names[row]),
            ),
        )
        for row in rows[np.argsort(-confidence[rows], kind="stable")][:_MOST]
    ]
    return section(
        title,
        tag("div", cards, class_="thumbnails"),
        note=f"{count} Shown: {len(cards)}, the surest first. Some may be mislabelled data.",
    )


def _data_url(example: Example, preprocessing: Preprocessing) -> str:
    channels: Channels | None = "rgb" if isinstance(example.source, np.ndarray) else None
    file = io.BytesIO()
    pixels = read_pixels(example.source, preprocessing, channels=channels)
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"

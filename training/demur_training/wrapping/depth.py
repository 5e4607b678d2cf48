"""How well CUPID's scores find errors and foreign images, cut by cut."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from pydantic import BaseModel

from demur.datasets.labelled import LabelledImages
from demur.progress import Progress
from demur.reporting.html.charts import Axis, Series, chart
from demur.reporting.html.markup import Markup, tag
from demur.schema.arrays import Bools, Floats, Pixels
from demur.scores import score_methods
from demur.scores.ranking import auroc
from demur_training.wrapping.attached import Attached, fit_at
from demur_training.wrapping.cut import Cut

_BATCH = 32
_WIDTH = 420

Detection = dict[str, float]
"""The AUROC for "errors", if there are any, and for "foreign" images."""


class AtLayer(BaseModel):
    layer: str
    aleatoric: Detection
    epistemic: Detection
    deviation: float


class ByDepth(BaseModel):
    images: int
    errors: int
    softmax: Detection
    layers: list[AtLayer]


def compare_cuts(
    cuts: Sequence[Cut],
    *,
    fit: LabelledImages,
    known: LabelledImages,
    foreign: Pixels,
    seed: int,
    progress: Progress,
) -> ByDepth:
    layers = []
    for cut in cuts:
        attached = fit_at(cut, fit, seed=seed, progress=progress)
        ours = _scores(attached, known.batches(_BATCH))
        theirs = _scores(attached, np.split(foreign, range(_BATCH, len(foreign), _BATCH)))
        wrong = ours["guess"] != known.labels
        found = {
            score: _detection(ours[score], theirs[score], wrong)
            for score in ("softmax", "aleatoric", "epistemic")
        }
        layers.append(
            AtLayer(
                layer=cut.name,
                aleatoric=found["aleatoric"],
                epistemic=found["epistemic"],
                deviation=ours["deviation"].mean(),
            )
        )
    return ByDepth(
        images=len(known), errors=int(wrong.sum()), softmax=found["softmax"], layers=layers
    )


def plot(result: ByDepth) -> Markup:
    """One SVG, with a panel for each thing to be found."""
    names = [each.layer for each in result.layers]
    depths = list(range(len(names)))
    panels = []
    for place, (target, baseline) in enumerate(result.softmax.items()):
        series = [
            Series("aleatoric", depths, [e.aleatoric[target] for e in result.layers], "marked"),
            Series("epistemic", depths, [e.epistemic[target] for e in result.layers], "marked"),
            Series("softmax", [-0.5, len(names) - 0.5], [baseline] * 2, "guide"),
        ]
        title = f"AUROC for {target}"
        y = Axis.spanning(title, min(0.5, *(min(each.y) for each in series)), 1)
        drawn = chart(series, title=title, x=Axis.of_names("Layer", names), y=y, width=_WIDTH)
        height = int(re.findall(r'viewBox="0 0 \d+ (\d+)"', drawn)[0])  # long names make it taller
        panels.append(tag("svg", drawn, x=place * _WIDTH, width=_WIDTH, height=height))
    return tag(
        "svg",
        tag("title", "CUPID's scores by depth"),
        tag("rect", width="100%", height="100%", fill="#fff"),
        panels,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH * len(panels)} {height}",
    )


def _scores(attached: Attached, batches: Iterable[Pixels]) -> dict[str, Floats]:
    """Computed as the server computes them."""
    runs = [attached(torch.tensor(batch)) for batch in batches]
    outputs = {name: torch.cat([run[name] for run in runs]).numpy() for name in runs[0]}
    by_method = score_methods(outputs, ["softmax", "cupid"])
    doubt = by_method["softmax"].ood
    assert doubt is not None
    return by_method["cupid"].details | {
        "softmax": doubt,
        "guess": outputs["logits"].argmax(axis=1),
    }


def _detection(known: Floats, foreign: Floats, wrong: Bools) -> Detection:
    found = {"foreign": auroc(negatives=known, positives=foreign)}
    if wrong.all() or not wrong.any():
        return found
    return {"errors": auroc(negatives=known[~wrong], positives=known[wrong])} | found

"""How well CUPID's scores find errors and foreign images, cut by cut."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from pydantic import BaseModel

from demur.datasets.labelled import LabelledImages
from demur.progress import Progress
from demur.reporting.html.charts import Axis, Curve, chart
from demur.reporting.templating import render
from demur.schema.arrays import Bools, Floats, Pixels
from demur.scores import score_methods
from demur.scores.ranking import auroc
from demur_training.wrapping.attached import ModelWithPlugIn, fit_at
from demur_training.wrapping.cut import Cut

_BATCH = 32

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
        softmax = _detection(ours["softmax"], theirs["softmax"], wrong)
        found = {s: _detection(ours[s], theirs[s], wrong) for s in ("aleatoric", "epistemic")}
        layers.append(AtLayer(layer=cut.name, deviation=ours["deviation"].mean(), **found))
    return ByDepth(images=len(known), errors=int(wrong.sum()), softmax=softmax, layers=layers)


def plot(result: ByDepth) -> str:
    """Draw one SVG, with a panel for errors and one for foreign images."""
    names = [each.layer for each in result.layers]
    depths = list(range(len(names)))
    panels = []
    for target, baseline in result.softmax.items():
        series = [
            Curve("aleatoric", depths, [e.aleatoric[target] for e in result.layers], "marked"),
            Curve("epistemic", depths, [e.epistemic[target] for e in result.layers], "marked"),
            Curve("softmax", [-0.5, len(names) - 0.5], [baseline] * 2, "guide"),
        ]
        title = f"AUROC for {target}"
        y = Axis.spanning(title, min(0.5, *(min(each.y) for each in series)), 1)
        panels.append(chart(title, series, x=Axis.of_names("Layer", names), y=y, width=420))
    return render("panels.svg", title="CUPID's scores by depth", charts=panels)


def _scores(attached: ModelWithPlugIn, batches: Iterable[Pixels]) -> dict[str, Floats]:
    """Each image's guess and scores, computed as the server computes them."""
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

"""Checks that a graph's gates stop plainly foreign pictures, and few familiar ones.

A gate is set to pass known images, which one that sees nothing does just as well.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from demur.bundle.contents import Bundle
from demur.claims.binomial import lower_bound
from demur.datasets.labelled import LabelledImages
from demur.datasets.synthetic.foreign import scatter_shapes
from demur.datasets.synthetic.spoilt import any_shape, to_pixels
from demur.inference.scorer import Scorer
from demur.policy.decision import decide, gated
from demur.policy.gates import FALSE_FLAG_RATE
from demur.schema.arrays import Bools, Pixels
from demur.schema.manifest import Precision, Tuning
from demur.scores.combine import tuned_scores

_PICTURES = 24
_LEAST_STOPPED = 0.5
_BLIND_BELOW = 0.1
# Each of the two gates aims at this rate, and gets half as much again before a warning.
_STRICT_ABOVE = 3 * FALSE_FLAG_RATE
_CONSEQUENCE = (
    "A foreign image that passes is accepted whenever the model is sure of it. Measure real ones "
    "with demur evaluate --ood."
)


def blind_gates(
    scorer: Scorer, tuning: Tuning, known: LabelledImages, *, critical: Bools
) -> Iterator[str]:
    """Warn of each kind of picture that mostly passes the gates, and of a gate that stops none."""
    rng = np.random.default_rng(0)
    images = known.pixels(rng.integers(len(known), size=_PICTURES))
    kinds = {"random shapes": _shapes, "stripes in the images' own colours": _stripes}
    scores = scorer.score_all(np.stack([make(x, rng) for x in images]) for make in kinds.values())
    scored, gates = tuned_scores(scores, tuning, critical), tuning.gates
    verdicts = decide(scored.evidence, gates=gates, threshold=None, critical=critical)
    fitted = {"OUT-OF-DISTRIBUTION": verdicts.ood_flag} if gates.ood is not None else {}
    fitted |= {"QUALITY": verdicts.quality_flag} if gates.quality is not None else {}
    blind = {name: flags for name, flags in fitted.items() if flags.mean() < _BLIND_BELOW}
    for name, flags in blind.items():
        yield (
            f"THE {name} GATE IS BLIND: it flags {flags.sum()} of {len(flags)} pictures of random "
            f"shapes and stripes. {_CONSEQUENCE}"
        )
    for kind, stopped in zip(kinds, np.split(verdicts.gated, len(kinds)), strict=True):
        if len(blind) < len(fitted) and stopped.mean() < _LEAST_STOPPED:
            yield (
                f"THE GATES ARE BLIND to {kind}: they stop {stopped.sum()} of {_PICTURES} such "
                f"pictures. {_CONSEQUENCE}"
            )


def strict_gates(bundle: Bundle, precision: Precision) -> str | None:
    """Gates that were kept, or placed on few tune frames, may not suit these images."""
    graph, table = bundle.manifest.graphs[precision], bundle.scores(precision, "calibration")
    known = table.labels < len(bundle.manifest.classes)
    stopped, units = int(gated(table.evidence, graph.tuning.gates)[known].sum()), int(known.sum())
    if not units or lower_bound(successes=stopped, units=units) <= _STRICT_ABOVE:
        return None
    return (
        f"The gates take {stopped:,} of {units:,} calibration {graph.calibration.unit}s for "
        f"foreign or spoilt, where each aims at {FALSE_FLAG_RATE:.0%}."
    )


@any_shape
def _shapes(image: Pixels, rng: Generator) -> Pixels:
    return scatter_shapes(image, rng.uniform(0.5, 1), rng)


def _stripes(image: Pixels, rng: Generator) -> Pixels:
    """The strongest stripes that keep the mean colour, which is all that some features tell."""
    colour, angle = image.mean(axis=(0, 1)), rng.uniform(0, np.pi)
    rows, columns = np.indices(image.shape[:2]) / len(image)
    wave = np.sin((rows * np.sin(angle) + columns * np.cos(angle)) * rng.uniform(2, 6) * 2 * np.pi)
    light = (wave > np.median(wave))[..., None]
    return to_pixels(colour + np.minimum(colour, 255 - colour) * np.where(light, 1, -1))

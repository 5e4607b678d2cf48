"""Series: the frames of a group become one unit, which any rule can then decide and certify.

After t usable frames, each class scores the sum of its log probabilities over the root of t. A
label is accepted at the first frame where the best class leads the next by the certified margin.
A frame that is gated, or that repeats an earlier one, uses up its place and adds nothing. Triage
goes by the worst frame. The whole stopping rule is certified, by replaying it.

Where a label may be some grades off, the margin is the lead of the grades that are close to the
best one, taken together, over the rest.
"""

import math

import numpy as np

from demur.claims.outcomes import Outcomes, is_critical
from demur.policy.decision import gated
from demur.policy.scored import ScoreTable
from demur.policy.units import Setting, Units, strata_of
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BY_LABEL, Scale
from demur.scores.combine import critical_probability

_FLOOR = 0.01  # No one frame can veto a class.
_STEP = 0.25


def running_margins(
    probabilities: Floats, usable: Bools, scale: Scale | None = None
) -> tuple[Ints, Floats]:
    """Each series' best class and its margin after each frame. It is -inf until one is usable.

    >>> frames = np.array([[[0.9, 0.1], [0.6, 0.4], [0.95, 0.05]]])
    >>> running_margins(frames, np.ones((1, 3), bool))[1].round(6).tolist()
    [[2.197225, 1.84038, 3.202636]]
    """
    sums = np.where(usable[..., None], frame_scores(probabilities), 0).cumsum(axis=1)
    return leads(sums, usable.cumsum(axis=1), scale)


def frame_scores(probabilities: Floats) -> Floats:
    scores: Floats = np.log(np.maximum(probabilities, _FLOOR))
    return scores


def leads(sums: Floats, usable: Ints, scale: Scale | None) -> tuple[Ints, Floats]:
    """The best class and its margin in each row of `sums`, which adds up `usable` frames."""
    best = sums.argmax(axis=-1)
    if scale and scale.within:
        far = scale.too_far_from(best)
        ahead, behind = (np.logaddexp.reduce(sums, -1, where=each) for each in (~far, far))
        lead = ahead - np.maximum(behind, usable * math.log(_FLOOR))  # No grade may be too far.
    else:
        top = np.partition(sums, -2)
        lead = top[..., -1] - top[..., -2]
    return best, np.where(usable > 0, lead / np.sqrt(np.maximum(usable, 1)), -np.inf)


def rows_of_series(groups: Ints) -> list[Ints]:
    """Each group's rows, in the order given."""
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def as_series(table: ScoreTable, setting: Setting) -> Units:
    """Run each group's first images as one series. It is at the site of its first image."""
    policy, critical, probabilities = setting.policy, setting.critical, table.probabilities
    assert policy.series
    assert probabilities is not None
    assert table.groups is not None
    sizes, stopped = np.bincount(table.groups), gated(table.evidence, setting.gates)
    frames, starts = sizes.clip(max=policy.series), sizes.cumsum() - sizes
    order, moments = np.argsort(table.groups, kind="stable"), np.arange(frames.max())
    rows = order[starts[:, None] + np.minimum(moments, frames[:, None] - 1)]
    passed = (moments < frames[:, None]) & ~stopped[rows]
    usable = passed if table.repeats is None else passed & ~table.repeats[rows]
    guesses, margins = running_margins(probabilities[rows], usable, setting.scale)
    if policy.strata == BY_LABEL:
        # If it stopped early, one class's margin would change which series reach another's.
        guesses, margins = guesses[:, -1:], margins[:, -1:]
    scores = np.where(passed, critical_probability(probabilities, critical)[rows], np.nan)
    critical_first = np.lexsort((~is_critical(table.labels, critical), table.groups))
    labels = table.labels[critical_first[starts]]  # A group is critical if any of its images is.
    sites = None if table.sites is None else table.sites[rows[:, 0]]
    strata = strata_of(policy, setting.classes, guesses[:, -1], sites)
    highest = -math.log(_FLOOR) * math.sqrt(policy.series)
    return Units(
        Outcomes.undecided(critical, labels, strata, setting.scale),
        weights=np.ones(len(rows)),
        guesses=guesses,
        sureness=margins,
        candidates=[step * _STEP for step in range(int(highest / _STEP), 0, -1)],
        worst=np.fmax.reduce(scores, axis=1),
        clearable=passed.sum(axis=1) == frames,
        unit="group",
        frames=frames,
        labels_differ=bool((table.labels != labels[table.groups]).any()),
    )

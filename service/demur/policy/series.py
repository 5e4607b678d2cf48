"""Series: the frames of a group become one unit, which any rule can then decide and certify.

After t usable frames, each class scores the sum of its log probabilities over the root of t. A
label is accepted at the first frame where the best class leads the next by the certified margin.
Triage goes by the worst frame. The whole stopping rule is certified, by replaying it.
"""

import math

import numpy as np

from demur.claims.outcomes import Outcomes, is_critical
from demur.policy.decision import gated
from demur.policy.scored import ScoreTable
from demur.policy.units import Setting, Units, strata_of
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import BY_LABEL

_FLOOR = 0.01  # No one frame can veto a class.
_STEP = 0.25


def running_margins(probabilities: Floats, gated: Bools) -> tuple[Ints, Floats]:
    """The best class and its margin after each frame. It is -inf until a frame is usable.

    >>> frames = np.array([[0.9, 0.1], [0.6, 0.4], [0.95, 0.05]])
    >>> running_margins(frames, np.zeros(3, bool))[1].round(6).tolist()
    [2.197225, 1.84038, 3.202636]
    """
    sums = np.where(gated[:, None], 0, frame_scores(probabilities)).cumsum(axis=0)
    return leads(sums, np.cumsum(~gated))


def frame_scores(probabilities: Floats) -> Floats:
    scores: Floats = np.log(np.maximum(probabilities, _FLOOR))
    return scores


def leads(sums: Floats, usable: Ints) -> tuple[Ints, Floats]:
    """The best class and its margin in each row of `sums`, which adds up `usable` frames."""
    second, best = np.partition(sums, -2, axis=1)[:, -2:].T
    margins = (best - second) / np.sqrt(np.maximum(usable, 1))
    return sums.argmax(axis=1), np.where(usable > 0, margins, -np.inf)


def rows_of_series(groups: Ints) -> list[Ints]:
    """Each group's rows, in the order given."""
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def as_series(table: ScoreTable, setting: Setting) -> Units:
    """Run each group's first images as one series. It is at the site of its first image."""
    policy, critical, probabilities = setting.policy, setting.critical, table.probabilities
    assert policy.series
    assert probabilities is not None
    assert table.groups is not None
    whole, stopped = rows_of_series(table.groups), gated(table.evidence, setting.gates)
    series = [rows[: policy.series] for rows in whole]
    frames = np.array([len(rows) for rows in series])
    shape = len(series), int(frames.max())
    guesses, margins = np.zeros(shape, np.intp), np.full(shape, -np.inf)
    for place, rows in enumerate(series):
        found = running_margins(probabilities[rows], stopped[rows])
        guesses[place, : len(rows)], margins[place, : len(rows)] = found
        guesses[place, len(rows) :] = found[0][-1]
    if policy.strata == BY_LABEL:
        # If it stopped early, one class's margin would change which series reach another's.
        guesses, margins = guesses[:, -1:], margins[np.arange(len(series)), frames - 1, None]
    scores = np.where(stopped, np.nan, probabilities.sum(1, where=critical))
    truly = is_critical(table.labels, critical)
    labels = table.labels[[rows[truly[rows].argmax()] for rows in whole]]  # Critical if any is.
    sites = None if table.sites is None else table.sites[[rows[0] for rows in whole]]
    highest = -math.log(_FLOOR) * math.sqrt(policy.series)
    return Units(
        Outcomes.undecided(
            critical, labels, strata_of(policy, setting.classes, guesses[:, -1], sites)
        ),
        weights=np.ones(len(series)),
        guesses=guesses,
        sureness=margins,
        candidates=[step * _STEP for step in range(int(highest / _STEP), 0, -1)],
        worst=np.array([np.fmax.reduce(scores[rows]) for rows in series]),
        clearable=np.array([not stopped[rows].any() for rows in series]),
        unit="group",
        frames=frames,
        labels_differ=bool((table.labels != labels[table.groups]).any()),
    )

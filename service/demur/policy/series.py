"""One decision for a series of frames. The whole stopping rule is certified, by replaying it.

After t usable frames, each class scores the sum of its log probabilities over the root of t. The
series stops at the first frame where the best class leads the next by the certified margin.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demur.policy.bounds.base import Outcomes
from demur.policy.certificate import (
    SMALL_TUNE_SLACK,
    FixedSequence,
    OutcomeCounts,
    likeliest_pass,
    tally,
)
from demur.schema.arrays import Bools, Floats, Ints
from demur.schema.manifest import Certificate, Policy

_FLOOR = 0.01  # No one frame can veto a class.
_STEP = 0.25
_HIGHEST_FIXED_START = 6.0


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


class SeriesTable(NamedTuple):
    """A row for each series. `guesses` and `margins` have a column for each frame."""

    labels: Ints
    lengths: Ints
    guesses: Ints
    margins: Floats

    def stop(self, margin: float) -> tuple[Ints, Bools, Ints]:
        """Each series' guess, whether it is accepted, and how many frames it takes."""
        sure = self.margins >= margin
        accepted = np.asarray(sure.any(axis=1))
        last = np.where(accepted, sure.argmax(axis=1), self.lengths - 1)
        return self.guesses[np.arange(len(last)), last], accepted, last + 1

    def outcome_counts(self, candidates: Sequence[float], critical: Bools) -> OutcomeCounts:
        # Errors do not rise or fall with the margin, so each one is replayed.
        stops = map(self.stop, candidates)
        steps = [Outcomes(self.labels, guesses, sure, critical) for guesses, sure, _ in stops]
        return tally(steps, np.ones(len(self.labels)))


def replay(
    probabilities: Floats, gated: Bools, labels: Ints, groups: Sequence[str], *, cap: int
) -> SeriesTable:
    """Run each group's first `cap` images, in the order given, as one series."""
    rows_of = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    series = [rows[:cap] for rows in rows_of.values()]
    lengths = np.array([len(rows) for rows in series])
    shape = len(series), int(lengths.max())
    guesses, margins = np.zeros(shape, np.intp), np.full(shape, -np.inf)
    for place, rows in enumerate(series):
        found = running_margins(probabilities[rows], gated[rows])
        guesses[place, : len(rows)], margins[place, : len(rows)] = found
    return SeriesTable(labels[[rows[0] for rows in series]], lengths, guesses, margins)


def candidate_margins(cap: int) -> tuple[float, ...]:
    """From the highest margin that `cap` frames can reach, downwards."""
    highest = -math.log(_FLOOR) * math.sqrt(cap)
    return tuple(step * _STEP for step in range(int(highest / _STEP), 0, -1))


def series_sequence(
    calibration: SeriesTable, *, tune: SeriesTable | None, critical: Bools, policy: Policy
) -> FixedSequence:
    assert policy.series
    candidates = candidate_margins(policy.series)
    counts = calibration.outcome_counts(candidates, critical)
    if tune is None:  # As if every frame gave odds of ten to one, but within reach of short series.
        fixed = min(candidates[0] / 2, _HIGHEST_FIXED_START)
        start = next(step for step, margin in enumerate(candidates) if margin <= fixed)
    else:
        expected = tune.outcome_counts(candidates, critical)
        start = likeliest_pass(expected, counts.units, policy, slack=SMALL_TUNE_SLACK)
    return FixedSequence(counts, candidates, start, policy, "group")


def certify_series(calibration: SeriesTable, sequence: FixedSequence) -> Certificate | None:
    if (certificate := sequence.certificate()) is None:
        return None
    *_, frames = calibration.stop(certificate.threshold)
    return certificate.model_copy(update={"mean_frames": float(frames.mean())})

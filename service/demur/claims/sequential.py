"""A test of a certified rate that may be read after every label.

It bets on the next unit, and a verdict needs the mean wealth of its bets to reach 1 / DELTA. By
Ville's inequality, each verdict is then wrong with probability at most DELTA, however often it is
read. The alarm is an e-detector (Shin, Ramdas and Rinaldo), which starts a new bet at each unit.
"""

import math
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.special import logsumexp

from demur.claims.binomial import DELTA
from demur.claims.outcomes import Marks
from demur.schema.arrays import Bools, Floats

Verdict: TypeAlias = Literal["watching", "confirmed", "refuted"]
ALARM_AT = 10_000
"""False alarms are at least this many labels apart, on average."""
ALARM_LASTS = 1_000
"""An alarm stays on for this many further units."""
_BETS_AGAINST: Floats = np.array([0.5, 1, 2, 4])
_BETS_FOR = np.array([-0.25, -0.5, -0.75, -0.9])


class Reading(BaseModel):
    verdict: Verdict
    labels: int = Field(description="Labelled images that the bound counts.")
    errors: int = Field(description="How many of those failed it.")
    unlabelled: int = Field(description="Images with no label that it may count.")
    level: float = Field(description="The certified rate.")
    alarm: bool = Field(description="The latest labels fail far more often than certified.")


def read_monitor(marks: Marks, *, level: float, delta: float = DELTA) -> Reading:
    """Judge units in the order drawn. A missing label helps neither verdict.

    >>> clean = np.repeat([[False], [True], [False]], 425, axis=1)
    >>> [read_monitor(Marks(*each), level=0.01).verdict for each in (clean, clean[:, 1:])]
    ['confirmed', 'watching']
    """
    (best_units, failed), (worst_units, may_fail) = marks.at_best, marks.at_worst
    labelled, at_best = best_units & ~marks.is_open, failed[best_units]
    # A backlog of unlabelled cases must not make an alarm look old.
    heard = np.flatnonzero(labelled[best_units]).max(initial=-1) + 1
    alarms = alarm_times(at_best[:heard], level=level)
    alarm = bool(alarms) and heard - alarms[-1] < ALARM_LASTS
    # Confirming presumes a steady rate, which an alarm denies: what follows it must confirm too.
    starts = {0, np.flatnonzero(best_units)[alarms[-1] - 1] + 1 if alarms else 0}
    support = min(peak_wealth_for(may_fail[at:][worst_units[at:]], level=level) for at in starts)
    verdict: Verdict = "watching"
    if peak_wealth_against(at_best, level=level) >= 1 / delta:
        verdict = "refuted"
    elif not alarm and support >= 1 / delta:
        verdict = "confirmed"
    return Reading(
        verdict=verdict,
        labels=labelled.sum(),
        errors=failed.sum(),
        unlabelled=marks.is_open.sum(),
        level=level,
        alarm=alarm,
    )


def peak_wealth_against(failed: Bools, *, level: float) -> float:
    """The most that bets on a rate above `level` were ever worth. They peak on a failure."""
    places = np.flatnonzero(failed)
    failures = np.arange(1, len(places) + 1)
    return _peak(_bets_against(level), failures, places + 1 - failures, level)


def peak_wealth_for(failed: Bools, *, level: float) -> float:
    """The same for bets on a lower rate, which peak before a failure or at the end."""
    places = np.append(np.flatnonzero(failed), len(failed))
    failures = np.arange(len(places))
    return _peak(_BETS_FOR, failures, places - failures, level)


def alarm_times(failed: Bools, *, level: float) -> list[int]:
    """The counts of units at which the detector reached `ALARM_AT`, and began again."""
    bets = _bets_against(level).tolist()
    times, wealth, seen = [], [0.0] * len(bets), 0
    for place in np.flatnonzero(failed).tolist():
        for index, bet in enumerate(bets):
            # M <- (M + 1) * keep at each pass, which draws M geometrically towards `rest`.
            keep = 1 - bet * level
            rest = keep / (1 - keep)
            before = rest + (wealth[index] - rest) * keep ** (place - seen)
            wealth[index] = (before + 1) * (keep + bet)
        seen = place + 1
        if sum(wealth) >= ALARM_AT * len(bets):
            times.append(seen)
            wealth = [0.0] * len(bets)
    return times


def _bets_against(level: float) -> Floats:
    """From a level of a quarter, the boldest bet would lose more than it has, so all shrink."""
    return _BETS_AGAINST * (1.0 if level < 0.25 else 0.2 / level)


def _peak(bets: Floats, failures: NDArray[np.intp], passes: NDArray[np.intp], rate: float) -> float:
    logs = np.outer(failures, np.log1p(bets * (1 - rate)))
    logs += np.outer(passes, np.log1p(-bets * rate))
    highest = (logsumexp(logs, axis=1) - math.log(len(bets))).max(initial=0.0)
    return math.exp(min(highest, 700))  # Any more would overflow.

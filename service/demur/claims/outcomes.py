"""The table of outcomes: for each unit, what was decided and what was true.

Calibration, `evaluate`, `audit` and the live monitor each fill one, and every bound counts itself
in it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from demur.schema.answer import Call
from demur.schema.arrays import Bools, Ints, Names
from demur.schema.manifest import Policy, Scale

UNLABELLED = -1


class LiveUnit(NamedTuple):
    """An answer that was served, and the label that a person gave it, if any."""

    label: str | None
    call: Call | None
    stratum: str | None
    truth: str | None


class Marks(NamedTuple):
    """What each unit may be to one bound. Once it has a label, exactly one of these is true."""

    fails: Bools
    passes: Bools
    outside: Bools

    @property
    def is_open(self) -> Bools:
        """Where a missing label matters."""
        several: Bools = np.sum(self, axis=0) > 1
        return several

    @property
    def at_best(self) -> tuple[Bools, Bools]:
        """The units that count, and those that fail, if each missing label is as kind as can be."""
        failed = ~self.passes & ~self.outside
        return self.passes | failed, failed

    @property
    def at_worst(self) -> tuple[Bools, Bools]:
        return self.fails | ~self.outside, self.fails


@dataclass(frozen=True)
class Outcomes:
    """`critical` and `scale` describe the classes. The other arrays have a row for each unit."""

    critical: Bools
    labels: Ints
    """The true class. The one after the last is `other`, and UNLABELLED is not known yet."""
    strata: Names
    """Empty for a unit that is in none."""
    guesses: Ints
    accepted: Bools
    cleared: Bools
    urgent: Bools
    scale: Scale | None

    @classmethod
    def undecided(cls, critical: Bools, labels: Ints, strata: Names, scale: Scale | None) -> Self:
        never = np.zeros(len(labels), bool)
        return cls(critical, labels, strata, np.zeros_like(labels), never, never, never, scale)

    @classmethod
    def of_live(cls, units: Iterable[LiveUnit], classes: Sequence[str], policy: Policy) -> Self:
        places = {None: UNLABELLED} | {name: place for place, name in enumerate(classes)}
        labels, calls, strata, truths = np.array([*units], dtype=object).reshape(-1, 4).T
        guesses = np.array([places[each] for each in labels], np.intp)
        return cls(
            policy.critical_mask(classes),
            labels=np.array([places.get(each, len(classes)) for each in truths], np.intp),
            strata=np.array([each or "" for each in strata], dtype=object),
            guesses=guesses.clip(0),
            accepted=guesses != UNLABELLED,
            cleared=calls == "clear",
            urgent=calls == "urgent",
            scale=policy.scale(classes),
        )

    @property
    def wrong(self) -> Bools:
        return is_wrong(self.guesses, self.labels, self.scale)

    @property
    def truly_critical(self) -> Bools:
        return is_critical(self.labels, self.critical)

    def within(self, stratum: str | None) -> Bools:
        """The units of one stratum, or all of them."""
        return np.ones(len(self.labels), bool) if stratum is None else self.strata == stratum

    def calls(self, among: Bools) -> dict[Call, int]:
        clear, urgent = int(self.cleared[among].sum()), int(self.urgent[among].sum())
        return {"clear": clear, "unsure": int(among.sum()) - clear - urgent, "urgent": urgent}

    def take(self, rows: Ints | Bools) -> Self:
        columns = {k: v[rows] for k, v in vars(self).items() if k not in ("critical", "scale")}
        return replace(self, **columns)

    def marks(self, count: Callable[["Outcomes"], tuple[Bools, Bools]]) -> Marks:
        """Apply a bound's `count`. A unit with no label is tried under every label in turn."""

        def marked(outcomes: Outcomes) -> Bools:
            among, fails = count(outcomes)
            return np.array([among & fails, among & ~fails, ~among])

        found, waiting = marked(self), np.flatnonzero(self.labels == UNLABELLED)
        # Units that were decided alike are tried once, or many classes would make this slow.
        decided = 8 * self.guesses + 4 * self.accepted + 2 * self.cleared + self.urgent
        _, first, kind = np.unique(decided[waiting], return_index=True, return_inverse=True)
        kinds, labels = self.take(waiting[first]), range(len(self.critical) + 1)
        tried = [marked(replace(kinds, labels=np.full(len(first), each))) for each in labels]
        found[:, waiting] = np.any(tried, axis=0)[:, kind]
        return Marks(*found)


def is_wrong(guesses: Ints, labels: Ints, scale: Scale | None) -> Bools:
    """Which guesses are errors: those of another class, or with `scale` of a grade too far off."""
    return scale.too_far(guesses, labels) if scale else np.asarray(guesses != labels)


def is_critical(labels: Ints, critical: Bools) -> Bools:
    """Which of these classes are critical. The one after the last, `other`, is not."""
    marked: Bools = np.append(critical, False)[labels]
    return marked

"""Independent units, as the rules see them. Images of one group are alike, so it counts once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from demur.claims.outcomes import Outcomes
from demur.policy.decision import decide
from demur.policy.scored import ScoreTable
from demur.schema.answer import Unit
from demur.schema.arrays import Bools, Floats, Ints, Names
from demur.schema.manifest import BY_LABEL, Gates, Policy, Scale
from demur.scores.combine import critical_probability


@dataclass(frozen=True)
class Setting:
    """All that was fixed before calibration."""

    classes: Sequence[str]
    policy: Policy
    gates: Gates
    candidates: Sequence[float]
    """Thresholds on the selection score, strictest first."""

    @property
    def critical(self) -> Bools:
        return self.policy.critical_mask(self.classes)

    @property
    def scale(self) -> Scale | None:
        return self.policy.scale(self.classes)


@dataclass(frozen=True)
class Units:
    """A row for each single image, or for each series. The rules treat the two alike."""

    undecided: Outcomes
    weights: Floats
    """It is 0 for a unit that placed a gate, which no test may then count."""
    guesses: Ints
    """With `sureness`, it has a column for each moment at which a label may be accepted."""
    sureness: Floats
    """The selection score or a series' margin. It is -inf where a gate forbids any label."""
    candidates: Sequence[float]
    """The cuts on `sureness` that may be certified, strictest first."""
    worst: Floats
    """The highest critical score of an image that is not gated, or NaN."""
    clearable: Bools
    """No image is gated."""
    unit: Unit
    frames: Ints | None = None
    """Of series: how many each has."""
    labels_differ: bool = False
    """Some series has images of several classes, so that no one label is right for it."""

    @classmethod
    def of_images(cls, table: ScoreTable, setting: Setting, unit: Unit) -> Self:
        evidence, critical = table.evidence, setting.critical
        verdicts = decide(evidence, gates=setting.gates, threshold=-np.inf, critical=critical)
        probabilities = table.probabilities
        score = np.nan if probabilities is None else critical_probability(probabilities, critical)
        strata = strata_of(setting.policy, setting.classes, evidence.guess, table.sites)
        return cls(
            Outcomes.undecided(critical, table.labels, strata, setting.scale),
            table.weights,
            guesses=evidence.guess[:, None],
            sureness=np.where(verdicts.accepted, evidence.selection, -np.inf)[:, None],
            candidates=setting.candidates,
            worst=np.where(verdicts.gated, np.nan, score),
            clearable=~verdicts.gated,
            unit=unit,
        )

    def take(self, rows: Bools) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, undecided=self.undecided.take(rows), **arrays)  # type: ignore[arg-type]

    def within(self, stratum: str | None) -> Self:
        return self if stratum is None else self.take(self.undecided.within(stratum))


def strata_of(policy: Policy, classes: Sequence[str], guesses: Ints, sites: Names | None) -> Names:
    """Each unit's stratum, or "" if it has none."""
    if policy.strata == BY_LABEL:
        return np.array(classes, dtype=object)[guesses]
    return np.full(len(guesses), "", dtype=object) if sites is None else sites


def one_per_group(groups: Sequence[str], *, seed: int) -> Floats:
    """Weight 1 for one image of each group, drawn at random, and 0 for the others."""
    order = np.random.default_rng(seed).permutation(len(groups))
    weights = np.zeros(len(groups))
    weights[order[np.unique(np.asarray(groups)[order], return_index=True)[1]]] = 1
    return weights


def share_of_group(groups: Sequence[str]) -> Floats:
    """Weight 1 / its group's size for each image. Less noisy than a draw, but void in a test."""
    _, group, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    return 1 / sizes[group]

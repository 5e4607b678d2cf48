"""What the rules may know of a set of labelled images."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from demur.schema.arrays import Bools, Floats, Ints, Names, Outputs
from demur.scores.combine import Evidence


@dataclass(frozen=True)
class ScoreTable:
    """A row for each image. A bundle stores only the columns that it will need again."""

    evidence: Evidence
    labels: Ints
    weights: Floats
    """How much of an independent unit each image is."""
    sites: Names | None = None
    """Each image's cell in the column that names the strata."""
    probabilities: Floats | None = None
    groups: Ints | None = None
    """Numbers the independent units from 0."""
    repeats: Bools | None = None
    """Of series: the frames that show what an earlier one did."""

    @classmethod
    def from_arrays(cls, columns: Outputs) -> Self:
        evidence = {
            each.name: columns[each.name] for each in fields(Evidence) if each.name in columns
        }
        sites = columns["sources"].astype(object) if "sources" in columns else None
        optional = map(columns.get, ("probabilities", "groups"))
        return cls(Evidence(**evidence), columns["labels"], columns["weights"], sites, *optional)

    def arrays(self) -> dict[str, NDArray[Any]]:
        columns = {each.name: getattr(self.evidence, each.name) for each in fields(Evidence)}
        columns |= {"labels": self.labels, "weights": self.weights, "groups": self.groups}
        if self.probabilities is not None:
            columns["probabilities"] = self.probabilities.astype(np.float32)
        if self.sites is not None:
            columns["sources"] = self.sites.astype(str)
        return {name: column for name, column in columns.items() if column is not None}

    def as_units(self, rows: Ints) -> Self:
        """These images alone, each as a whole unit."""
        taken = self.from_arrays({name: column[rows] for name, column in self.arrays().items()})
        exact = None if self.probabilities is None else self.probabilities[rows]
        return replace(taken, weights=np.ones(len(rows)), probabilities=exact)

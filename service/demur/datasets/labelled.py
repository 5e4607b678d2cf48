"""Decoded images with their labels, which can be split without copying pixels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from demur.schema.answer import Unit
from demur.schema.arrays import Ints, Pixels


@dataclass(frozen=True)
class LabelledImages:
    store: Pixels
    """Every decoded image, in memory or on disk. `rows` says which belong here."""
    rows: Ints
    labels: Ints
    names: Sequence[str]
    digests: Sequence[bytes]
    groups: Sequence[str] | None
    classes: Sequence[str]
    group_aliases: Mapping[str, str]
    """Groups that share an image are one. This maps each of their ids to the name it keeps."""
    values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each other column of the table that was asked for, every image's cell."""
    unnamed: frozenset[str] = frozenset()
    """The groups that have no id. They are called after an image, which means nothing elsewhere."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def unit(self) -> Unit:
        return "group" if self.groups else "image"

    @property
    def has_named_groups(self) -> bool:
        """Copies of an image are a group too, but they are no series."""
        return not self.unnamed.issuperset(self.groups or ())

    @property
    def units(self) -> Sequence[str]:
        """The independent unit that each image belongs to."""
        return self.groups or self.names

    def group_by_name(self) -> dict[str, str]:
        """These images' groups, under every id that each has."""
        present = set(self.groups or ())
        aliases = {id: group for id, group in self.group_aliases.items() if group in present}
        return {group: group for group in present - self.unnamed} | aliases

    def subset(self, positions: Ints) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            labels=self.labels[positions],
            names=[self.names[i] for i in positions],
            digests=[self.digests[i] for i in positions],
            groups=[self.groups[i] for i in positions] if self.groups else None,
            values={name: [cells[i] for i in positions] for name, cells in self.values.items()},
        )

    def without_other(self, classes: Sequence[str]) -> Self:
        """The images of a model's own `classes`, which `other` follows."""
        return replace(self.subset(np.flatnonzero(self.labels < len(classes))), classes=classes)

    def pixels(self, positions: Ints | slice) -> Pixels:
        return np.asarray(self.store[self.rows[positions]])

    def batches(self, size: int = 64) -> Iterator[Pixels]:
        for start in range(0, len(self), size):
            yield self.pixels(slice(start, start + size))

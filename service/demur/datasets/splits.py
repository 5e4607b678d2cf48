"""Seeded splits that keep each group whole and each class in proportion."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from demur.datasets.exports import is_selected
from demur.datasets.labelled import LabelledImages
from demur.schema.arrays import Ints
from demur.schema.errors import DatasetError


@dataclass(frozen=True)
class Splits:
    """Labelled images, divided by use. A job has only the splits that it needs."""

    data: LabelledImages
    positions: Mapping[str, Ints]
    fitted_classes: Sequence[str] | None = None
    """Those of every split but calibration, if only that one has `other`."""

    @classmethod
    def draw(
        cls,
        data: LabelledImages,
        shares: Mapping[str, float],
        *,
        seed: int,
        least: Mapping[str, int],
        fix: str,
    ) -> Self:
        """Refuse, with `fix`, a split that is empty or has fewer images than `least` asks.

        Referred cases are no random sample, so they take no part in the draw. They join the first
        split, unless their group was drawn for another: moving it would bias that one.
        """
        selected = np.array([is_selected(name) for name in data.names])
        rows, units = np.flatnonzero(~selected), data.units
        labels = list(map(str, data.labels[rows]))
        drawn = split_by_group([units[i] for i in rows.tolist()], labels, shares=shares, seed=seed)
        parts = {name: rows[places] for name, places in drawn.items()}
        first, *others = parts
        taken = {units[row] for name in others for row in parts[name]}
        free = [row for row in np.flatnonzero(selected).tolist() if units[row] not in taken]
        parts[first] = np.union1d(parts[first], np.array(free, np.intp))
        refuse_small(parts, least, units=f"{len(set(data.units))} {data.unit}s", fix=fix)
        return cls(data, parts)

    @cached_property
    def train(self) -> LabelledImages:
        return self._fitted("train")

    @cached_property
    def plugin(self) -> LabelledImages:
        return self._fitted("plugin")

    @cached_property
    def tune(self) -> LabelledImages:
        return self._fitted("tune")

    @cached_property
    def calibration(self) -> LabelledImages:
        return self.data.subset(self.positions["calibration"])

    def _fitted(self, name: str) -> LabelledImages:
        part = self.data.subset(self.positions[name])
        return replace(part, classes=self.fitted_classes or part.classes)

    @property
    def fitted_on(self) -> LabelledImages:
        """Every split but calibration."""
        parts = [rows for name, rows in self.positions.items() if name != "calibration"]
        return self.data.subset(np.concatenate(parts))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self.positions.items()}

    def listing(self) -> Iterator[list[str]]:
        """Each image's name, label, group and split, in the order of the data."""
        data = self.data
        for row, split in sorted((r, name) for name, rows in self.positions.items() for r in rows):
            group = data.groups[row] if data.groups else ""
            yield [data.names[row], data.classes[data.labels[row]], group, split]


def refuse_small(
    parts: Mapping[str, Ints], least: Mapping[str, int], *, units: str, fix: str
) -> None:
    if any(len(rows) < least.get(name, 1) for name, rows in parts.items()):
        sizes = ", ".join(f"{name} {len(rows)}" for name, rows in parts.items())
        raise DatasetError(f"{units} are too few to split ({sizes}). {fix}")


def split_by_group(
    groups: Sequence[str], labels: Sequence[str], *, shares: Mapping[str, float], seed: int
) -> dict[str, Ints]:
    """Return the row numbers of each split. Shares count groups, not rows.

    The first split gets at least one group of every class. The last split is drawn first, so
    it stays the same when only the other shares change. Row order does not matter.

    >>> parts = split_by_group("aabbccdd", "xxxxxxxx", shares={"fit": 3, "check": 1}, seed=0)
    >>> {name: len(rows) for name, rows in parts.items()}
    {'fit': 6, 'check': 2}
    """
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    strata: dict[str, list[str]] = defaultdict(list)
    for group, rows in rows_of.items():
        counts = Counter(labels[row] for row in rows)
        strata[max(sorted(counts), key=counts.__getitem__)].append(group)

    # Spreading each class evenly over [0, 1] makes every stretch of the order a fair sample.
    position: dict[str, float] = {}
    for label, members in strata.items():
        members.sort(key=lambda group: seeded_share(seed, group))
        offset = seeded_share(seed, label)
        position |= {group: (i + offset) / len(members) for i, group in enumerate(members)}
        position[members[-1]] = 1.0
    order = sorted(position, key=lambda group: (position[group], group))

    names = list(shares)[::-1]
    cuts = np.cumsum([0, *(shares[name] for name in names)]) / sum(shares.values()) * len(order)
    edges = [*np.minimum(np.rint(cuts[:-1]).astype(int), len(order) - len(strata)), len(order)]
    drawn = {
        name: sorted(row for group in order[start:stop] for row in rows_of[group])
        for name, start, stop in zip(names, edges, edges[1:], strict=False)
    }
    return {name: np.array(drawn[name], dtype=np.intp) for name in shares}


def seeded_share(seed: int, key: str) -> float:
    """A random number from 0 up to 1, which only `seed` and `key` decide."""
    digest = hashlib.sha256(f"{seed}/{key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48

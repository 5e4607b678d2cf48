"""Joins images into independent units, by every link between them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from demur.datasets.examples import Example
from demur.datasets.stated_groups import original_of


class Grouping(NamedTuple):
    groups: list[str]
    """Each example's group: the first of its ids, or else of its images' names."""
    aliases: dict[str, str]
    """The group of every id."""


def join(examples: Sequence[Example], copies: Iterable[Sequence[int]]) -> Grouping:
    """Examples that share an id or an original are one group, and so are the pairs `copies`."""
    ids: dict[str, int] = {}
    originals: dict[str, int] = {}
    pairs = [*copies]
    for row, each in enumerate(examples):
        pairs += [(row, ids.setdefault(id, row)) for id in (each.group, *each.ties) if id]
        if original := original_of(each.name):
            pairs.append((row, originals.setdefault(original, row)))
    ends = np.array(pairs, np.intp).reshape(-1, 2).T
    links = coo_array((np.ones(ends.shape[1], bool), (*ends,)), shape=(len(examples),) * 2)
    parts = connected_components(links, directed=False)[1].tolist()
    names: dict[int, str] = {}
    ranked = ((each.group is None, each.group or each.name) for each in examples)
    for (_, name), part in sorted(zip(ranked, parts, strict=True)):
        names.setdefault(part, name)
    groups = [names[part] for part in parts]
    return Grouping(groups, {id: groups[row] for id, row in ids.items()})

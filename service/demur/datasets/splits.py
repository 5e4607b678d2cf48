"""Seeded splits that keep each group whole and each class in proportion."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray


def split_by_group(
    groups: Sequence[str], labels: Sequence[str], *, shares: Mapping[str, float], seed: int
) -> dict[str, NDArray[np.intp]]:
    """Return the row numbers of each split. Shares count groups, not rows.

    The first split gets at least one group of every class. The last split is dealt first, so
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

    # Spreading each class evenly over [0, 1] makes every stretch of the deck a fair sample.
    position: dict[str, float] = {}
    for label, members in strata.items():
        members.sort(key=lambda group: _draw(seed, group))
        offset = _draw(seed, label)
        position |= {group: (i + offset) / len(members) for i, group in enumerate(members)}
        position[members[-1]] = 1.0
    deck = sorted(position, key=lambda group: (position[group], group))

    names = list(shares)[::-1]
    cuts = np.cumsum([0, *(shares[name] for name in names)]) / sum(shares.values()) * len(deck)
    edges = [*np.minimum(np.rint(cuts[:-1]).astype(int), len(deck) - len(strata)), len(deck)]
    dealt = {
        name: sorted(row for group in deck[start:stop] for row in rows_of[group])
        for name, start, stop in zip(names, edges, edges[1:], strict=False)
    }
    return {name: np.array(dealt[name], dtype=np.intp) for name in shares}


def _draw(seed: int, key: str) -> float:
    digest = hashlib.sha256(f"{seed}/{key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48

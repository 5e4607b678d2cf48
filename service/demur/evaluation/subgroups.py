"""Divide the data by a table's column, such as the clinic or the patient's age."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from demur.schema.arrays import Bools
from demur.schema.errors import UsageError

BLANK = "(blank)"
MOST_VALUES = 200
_MOST_UNBINNED = 10
_BINS = 5
# A leading zero marks a code, such as site 07, and not a quantity.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,15})([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", re.I | re.A)


def divisions(
    column: str, cells: Sequence[str], *, are_names: bool = False
) -> dict[str, dict[str, Bools]]:
    """The ways to divide the rows by one column, each under its title.

    Whole numbers that recur may be ages or the codes of sites. Bins would hide a bad site, and
    single values a trend with age, so those are divided in both ways.

    >>> list(divisions("site", [str(101 + row % 12) for row in range(24)]))
    ['site', 'site (in ranges)']
    """
    binned, values = (
        divide(column, cells, most_unbinned=0 if are_names else _MOST_UNBINNED),
        {*cells},
    )
    numbers = [float(text.replace(",", ".")) for text in values if _NUMBER.fullmatch(text)]
    are_codes = all(map(float.is_integer, numbers)) and 2 * len(values) <= len(cells)
    if are_names or len({*numbers}) <= _MOST_UNBINNED or not are_codes or len(values) > MOST_VALUES:
        return {column: binned}
    return {
        column: divide(column, cells, most_unbinned=MOST_VALUES),
        f"{column} (in ranges)": binned,
    }


def divide(
    column: str, cells: Sequence[str], *, most_unbinned: int = _MOST_UNBINNED
) -> dict[str, Bools]:
    """Mark the rows of each subgroup. Numbers come first, in order, and blank cells last.

    More than `most_unbinned` different numbers are cut into five bins of about equal size, each
    named for its least and greatest. If that is 0, a number is a name like any other.

    >>> {k: int(v.sum()) for k, v in divide("grade", ["2", "x", "2.0", "", "10"]).items()}
    {'2': 2, '10': 1, 'x': 1, '(blank)': 1}
    >>> list(divide("age", [*map(str, range(20, 70)), "unknown"]))
    ['20 to 29', '30 to 39', '40 to 49', '50 to 59', '60 to 69', 'unknown']
    """
    counts = Counter(cells)
    numbers = {text: float(text.replace(",", ".")) for text in counts if _NUMBER.fullmatch(text)}
    names = _name_numbers(numbers, counts, most_unbinned) if most_unbinned else {}
    words = sorted(counts.keys() - names.keys(), key=lambda text: (not text, text.casefold(), text))
    names |= {text: text or BLANK for text in words}
    place = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
    if len(place) > MOST_VALUES:
        raise UsageError(
            f"--by {column} has {len(place):,} different values, and the most is {MOST_VALUES}. "
            "Name a column that many images share, such as the clinic."
        )
    rows = np.array([place[names[text]] for text in cells])
    return {name: rows == index for name, index in place.items()}


def _name_numbers(
    numbers: Mapping[str, float], counts: Mapping[str, int], most: int
) -> dict[str, str]:
    """Each number's subgroup, lowest first."""
    texts = sorted(numbers, key=numbers.__getitem__)
    values = np.array([numbers[text] for text in texts])
    if len(tops := np.unique(values)) > most:
        every = np.repeat(values, [counts[text] for text in texts])
        tops = np.quantile(every, np.arange(1, _BINS) / _BINS, method="inverted_cdf")
    bins = tops.searchsorted(values)
    names = {}
    for each in np.unique(bins).tolist():
        ends = dict.fromkeys(f"{end:.15g}" for end in values[bins == each][[0, -1]])
        names[each] = " to ".join(ends)
    return {text: names[each] for text, each in zip(texts, bins.tolist(), strict=True)}

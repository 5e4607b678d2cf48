from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from demur.datasets.splits import split_by_group

SHARES = {"fit": 0.7, "tune": 0.1, "calibrate": 0.2}
ROWS = st.lists(st.tuples(st.integers(0, 30).map(str), st.sampled_from("abc")), min_size=1)


def groups_in(rows, *, shares=SHARES, seed=0):
    groups, labels = zip(*rows, strict=True)
    parts = split_by_group(groups, labels, shares=shares, seed=seed)
    assert sorted(row for part in parts.values() for row in part) == list(range(len(rows)))
    return {name: {groups[row] for row in part} for name, part in parts.items()}


def singles(**counts):
    return [(f"{label}{i}", label) for label, count in counts.items() for i in range(count)]


@given(ROWS, st.integers(0, 9))
def test_every_group_is_in_exactly_one_split(rows, seed):
    assert sum(map(len, groups_in(rows, seed=seed).values())) == len({group for group, _ in rows})


@given(ROWS, st.randoms())
def test_row_order_does_not_matter(rows, random):
    assert groups_in(random.sample(rows, len(rows))) == groups_in(rows)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(0, 9))
def test_the_first_split_has_every_class(counts, seed):
    counts = dict(zip("abcdef", counts, strict=False))
    assert {group[0] for group in groups_in(singles(**counts), seed=seed)["fit"]} == set(counts)


def test_each_class_keeps_its_proportion():
    for name, groups in groups_in(singles(a=1000, b=100, c=20)).items():
        counts = Counter(group[0] for group in groups)
        for label, total in {"a": 1000, "b": 100, "c": 20}.items():
            assert abs(counts[label] - total * SHARES[name]) <= 2


def test_the_last_split_depends_on_the_seed_but_not_on_the_other_shares():
    rows = singles(a=100, b=50)
    held_out = groups_in(rows)["calibrate"]
    assert groups_in(rows, shares={"tune": 0.8, "calibrate": 0.2})["calibrate"] == held_out
    assert groups_in(rows, seed=1)["calibrate"] != held_out

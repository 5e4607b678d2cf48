import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import demur
from demur.bundle.store import write_bundle
from demur.evaluation.subgroups import divide
from support import sites, tiny
from support.bundles import variant


def sizes(cells):
    return {name: int(rows.sum()) for name, rows in divide("column", cells).items()}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    listed = [
        *sites.healthy(10, clinic="north"),
        *sites.rows(4, "blue", looks="red", clinic="south"),
        *sites.rows(2, "blue", clinic="south "),
        *sites.rows(4, "green", looks="unclear", clinic="south"),
    ]
    for place, row in enumerate(listed):
        row |= {"Age": f"{20 + place}.0", "patient": f"p{place // 2}"}
    return sites.write_table(tmp_path_factory.mktemp("site"), listed)


def test_each_value_has_its_share_answered_and_its_bounds(tiny_bundle, table):
    found = demur.evaluate(tiny_bundle, table, by=["clinic"], group_column="patient").subgroups
    assert list(found["clinic"]) == ["north", "south"]
    north, south = found["clinic"].values()
    assert (north.images, north.units, north.answered, north.bounds["errors"].count) == (
        30,
        15,
        1,
        0,
    )
    assert (south.images, south.units, south.answered) == (10, 5, 0.6)
    for rate in (south.bounds["errors"], south.bounds["critical_misses"]):
        assert (rate.count, rate.total, rate.unit_count, rate.unit_total) == (4, 6, 2, 3)
        assert stats.binom.cdf(2, 3, rate.upper_bound) == pytest.approx(0.05)


@pytest.mark.parametrize(
    "flags", [["--by", "clinic", "age"], ["--by", "clinic", "--by", "age"], ["--by=clinic, age"]]
)
def test_several_columns_may_be_named_in_any_usual_way(demur, tiny_bundle, table, flags):
    found = demur("evaluate", tiny_bundle, table, *flags, "--json").json()["subgroups"]
    assert list(found) == ["clinic", "age"]
    assert [each["images"] for each in found["age"].values()] == [8] * 5
    assert next(iter(found["age"])) == "20 to 27"


def test_the_terminal_shows_the_counts_that_a_bound_comes_from(demur, tiny_bundle, table):
    out = demur("evaluate", tiny_bundle, table, "--by", "clinic", "--group-column", "patient").out
    assert "By clinic" in out
    assert "4/6 = 66.67% (2/3 groups: <= 98.30%)" in out


def test_a_model_with_no_certificate_answers_none_of_any_subgroup(table, tmp_path):
    write_bundle(variant(calibration=9), tmp_path / "bare")
    found = demur.evaluate(tmp_path / "bare", table, by=["clinic"], report=tmp_path / "a.html")
    north = found.subgroups["clinic"]["north"]
    assert (north.accuracy, north.answered, north.bounds) == (1, 0, {})


def test_a_wrong_column_is_named_before_any_image_is_read(demur, tiny_bundle, table, tmp_path):
    assert "clinic" in demur("evaluate", tiny_bundle, table, "--by", "ward").err
    folders = tiny.write_class_folders(tmp_path, 3, seed=7)
    assert demur("evaluate", tiny_bundle, folders, "--by", "clinic").code == 2
    assert demur("evaluate", tiny_bundle, table, "clinic").code == 2


def test_a_column_of_ids_is_refused():
    with pytest.raises(demur.UsageError, match="201 different values"):
        sizes([f"patient {each}" for each in range(201)])


def test_a_few_numbers_and_codes_with_leading_zeros_are_not_binned():
    assert sizes(["10", "2", "2.0", "2", "-1"]) == {"-1": 1, "2": 3, "10": 1}
    assert len(sizes([f"{each:03}" for each in range(40)])) == 40


def test_bins_heed_decimal_commas_outliers_and_missing_numbers():
    cells = [f"{each},5" for each in range(19)] + ["999", "", "NA", "nan"]
    assert list(sizes(cells).items())[4:] == [
        ("16.5 to 999", 4),
        ("NA", 1),
        ("nan", 1),
        ("(blank)", 1),
    ]


@given(st.lists(st.text(max_size=3) | st.floats().map(str) | st.integers().map(str), min_size=1))
def test_every_row_is_in_exactly_one_subgroup(cells):
    rows = np.array([*divide("column", cells).values()])
    assert (rows.sum(axis=0) == 1).all()
    assert rows.any(axis=1).all()


def test_equal_priors_divide_by_the_training_shares(tiny_bundle, colours, tmp_path):
    images, labels = tiny.draw(600, seed=7)
    assert "equal_priors" not in demur.evaluate(tiny_bundle, colours).estimates
    counts = {"red": 900, "green": 90, "blue": 10}
    write_bundle(variant(provenance={"class_counts": [*counts.values()]}), tmp_path / "skewed")
    found = demur.evaluate(tmp_path / "skewed", colours)
    answers = demur.load(tmp_path / "skewed").predict_many(images, channels="rgb")
    guesses = [np.argmax([a.probabilities[c] / counts[c] for c in counts]) for a in answers]
    assert found.estimates["equal_priors"].value == pytest.approx(np.mean(guesses == labels))
    assert found.estimates["balanced_accuracy"].value == pytest.approx(found.balanced_accuracy)
    blues = np.array([each.probabilities["blue"] for each in answers])
    wins = stats.mannwhitneyu(blues[labels == 2], blues[labels != 2]).statistic
    assert found.estimates["critical_auroc"].value == pytest.approx(wins / 200 / 400, abs=1e-4)

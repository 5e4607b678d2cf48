from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.reporting.html.charts import Axis, Curve, chart

SVG = "{http://www.w3.org/2000/svg}"
numbers = st.floats(-1e6, 1e6).map(lambda value: round(value, 4))


@settings(deadline=None)  # The first example compiles the template.
@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1))
def test_any_text_survives_as_text(text):
    axis = Axis.spanning("x", 0, 1)
    root = ElementTree.fromstring(chart(text, [Curve(text, [0], [0])], x=axis, y=axis).svg)
    title = root.find(f"{SVG}title")
    assert (title.text, root.find(f"{SVG}g").get("data-series"), len(title)) == (text, text, 0)


@given(numbers, numbers)
def test_an_axis_takes_in_its_data_with_a_few_ticks(a, b):
    low, high = sorted((a, b))
    axis = Axis.spanning("x", low, high)
    slack = 1e-6 * (axis.high - axis.low)
    assert axis.low - slack <= low <= high <= axis.high + slack
    assert 2 <= len(axis.ticks) <= 8


def test_points_lie_where_the_ticks_say():
    drawn = chart(
        "By depth",
        [Curve("<b>", [0, 1], [0.6, 1], "marked")],
        x=Axis.of_names("Layer", ["early", "late"]),
        y=Axis.spanning("AUROC", 0.5, 1),
    )
    root = ElementTree.fromstring(drawn.svg)
    texts = {each.text: each for each in root.iter(f"{SVG}text")}
    circles = root.findall(f"{SVG}g/{SVG}circle")
    for circle, name, tick in zip(circles, ["early", "late"], ["0.6", "1"], strict=True):
        assert circle.get("cx") == texts[name].get("x")
        assert float(circle.get("cy")) == pytest.approx(float(texts[tick].get("y")), abs=5)
    assert "<b>" in texts


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=6))
def test_no_two_point_labels_overprint_and_none_is_lost(points):
    labels = [f"{place}.5%" for place in range(len(points))]
    axis = Axis.spanning("x", 0, 1)
    drawn = chart("", [Curve("", *zip(*points, strict=True), "points", labels)], x=axis, y=axis)
    texts = ElementTree.fromstring(drawn.svg).findall(f"{SVG}g/{SVG}text")
    assert sorted(label for each in texts for label in each.text.split(", ")) == labels
    for a, b in combinations(sorted(texts, key=lambda each: float(each.get("x"))), 2):
        apart = float(b.get("x")) - 7 * len(b.text) > float(a.get("x"))
        assert apart or abs(float(a.get("y")) - float(b.get("y"))) > 11

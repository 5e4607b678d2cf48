"""Ordered grades, in the console and on the reviewer's page."""

import csv

import pytest
from playwright.sync_api import expect

from support import tiny
from support.console import card, decision, exported, pick
from support.server import serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(graded_bundle, tmp_path_factory):
    store = tmp_path_factory.mktemp("graded") / "cases.db"
    with serve(graded_bundle, "--review", store, "--audit-share", 0) as running:
        yield running


def test_the_console_gives_a_range(tab, served, demur, graded_bundle, tmp_path):
    tab.goto(served.url)
    expect(tab.locator("#guarantee")).to_contain_text("accepted images are more than 1 grade off")
    expect(tab.locator("#readings")).to_contain_text("accepted images are more than 1 grade off")
    pick(tab, {"red.png": tiny.RED})
    decision(tab).to_contain_text("a grade from green to blue, which includes a critical one.")
    decision(tab).to_contain_text("The probability of that range is >99.9%.")
    expect(card(tab, "Probabilities").locator(".name")).to_have_text([*tiny.GRADES])
    expect(card(tab, "Probabilities")).to_contain_text("Mean grade: 1.0, where green counts as 0")

    pick(tab, {"green.png": tiny.GREEN})
    header, *rows = exported(tab)
    (file := tmp_path / "green.png").write_bytes(tiny.encode(tiny.GREEN))
    own_header, own = csv.reader(demur("predict", graded_bundle, file, "--csv").out.splitlines())
    columns = slice(header.index("grade_low"), header.index("error"))
    assert header == own_header
    assert next(row for row in rows if row[0] == "green.png")[columns] == own[columns]
    assert not tab.page_errors()


def test_a_reviewer_gets_the_grades_in_order(tab, served):
    served.predict(tiny.encode(tiny.FOREIGN), model="graded").raise_for_status()
    tab.goto(served.url + "/review")
    tab.get_by_label("Name").fill("Ada")
    tab.keyboard.press("Enter")
    expect(tab.locator("#classes bdi")).to_have_text([*tiny.GRADES, "None of these"])
    tab.locator("#reveal").click()
    expect(tab.locator("#guess")).to_contain_text("Its mean grade is nearest to")
    assert not tab.page_errors()

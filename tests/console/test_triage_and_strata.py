"""Triage's calls, the choice of a source, and a model that is certified for series."""

import csv
import io

import pytest
from playwright.sync_api import expect

from demur import load
from demur.bundle.store import read_bundle, write_bundle
from support import tiny, tracks
from support.console import decision, exported, pick
from support.server import serve

pytestmark = pytest.mark.slow

NORTH, SOUTH, SMALL = tracks.SITES
THREE = {"red.png": tiny.RED, "blue.png": tiny.BLUE, "foreign.png": tiny.FOREIGN}


@pytest.fixture(scope="module")
def served(sites_bundle, series_bundle, tiny_bundle, tmp_path_factory):
    sharp = tracks.examples(900, seed=3, frames=1)[::2]
    no_green = [each for each in sharp if each.label != "green"]
    labels = tmp_path_factory.mktemp("bundles") / "labels"
    policy = {"strata": "label", "stratum_names": tiny.CLASSES}
    write_bundle(tracks.certified(read_bundle(tiny_bundle), no_green, **policy), labels)
    with serve(sites_bundle, series_bundle, labels) as running:
        yield running


@pytest.fixture
def visit(tab, served):
    def open_at(model):
        tab.goto(served.url)
        tab.get_by_label("Model").select_option(model)
        return tab

    yield open_at
    assert not tab.page_errors()


def test_the_call_stands_beside_the_decision_and_orders_the_table(page):
    pick(page, THREE)
    expect(page.locator("#tally")).to_have_text("3 images: 1 referred, 2 accepted; 1 urgent")
    page.get_by_role("button", name="Triage").click()
    expect(page.locator("td.triage")).to_have_text(["Urgent", "Unsure", "Clear"])
    decision(page).to_contain_text("Triage: Clear. A critical class is ruled out. Its prob")
    page.get_by_role("button", name="foreign.png").click()
    expect(page.locator("#decision .triage")).to_have_text(
        "Triage: Unsure. A critical class is neither ruled in nor out."
    )
    expect(page.locator("#promise")).to_contain_text("at most 10% of critical images are called")

    page.get_by_label("Model").select_option("bare")
    decision(page).to_contain_text("Refer")
    expect(page.locator("#workspace").get_by_text("Triage").filter(visible=True)).to_have_count(0)


def test_no_source_is_assumed_and_each_has_its_own_promise(visit, sites_bundle):
    page, model = visit("sites"), load(sites_bundle)
    source, promise = page.get_by_label("Source (site)"), expect(page.locator("#guarantee"))
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("Each site is certified apart.")
    promise.to_contain_text("Choose one, or every image is referred.")

    source.select_option(label=SOUTH)
    decision(page).to_contain_text("Accept")
    own = model.predict(tiny.RED, channels="rgb", source=SOUTH).guarantee
    promise.to_contain_text(f"at most 5% of accepted images are misclassified at {SOUTH}.")
    promise.to_contain_text(f"accepted {own.accepted} groups and got {own.errors} wrong")

    source.select_option(label=SMALL)
    decision(page).to_contain_text("Refer")
    promise.to_have_text(f"{SMALL} is not certified at 5%, so its images are referred.")
    expect(page.get_by_role("radio", name="5% not certified", exact=True)).to_be_checked()

    page.get_by_label("Model").select_option("series")  # which would refuse a source
    decision(page).to_contain_text("Accept")
    expect(page.locator("#source")).to_be_hidden()
    expect(page.locator("#promise")).to_contain_text("Series of up to 4 frames are certified")


def test_labels_that_are_not_certified_are_named(visit):
    page = visit("labels")
    pick(page, {"green.png": tiny.GREEN})
    decision(page).to_contain_text("Each label is certified apart.")
    expect(page.locator("#guarantee")).to_contain_text("always referred: green.")
    expect(page.locator("#source")).to_be_hidden()


def test_the_export_ends_as_the_command_s_does(visit, sites_bundle, demur, tmp_path):
    page = visit("sites")
    page.get_by_label("Source").select_option(label=SOUTH)
    pick(page, THREE)
    for name, image in THREE.items():
        (tmp_path / name).write_bytes(tiny.encode(image))
    printed = demur("predict", sites_bundle, tmp_path, "--source", SOUTH, "--csv").out
    (header, *rows), (own_header, *own) = exported(page), csv.reader(io.StringIO(printed))
    assert (header, header[-3:]) == (own_header, ["triage", "triage_score", "stratum"])
    assert [row[-3::2] for row in sorted(rows)] == [row[-3::2] for row in own]
    assert own[0][-3::2] == ["urgent", f"'{SOUTH}"]

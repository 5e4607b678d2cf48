"""Triage's calls, sites, series, and what the live monitor says of their certificates."""

import csv
import io
import re
import shutil

import pytest
from playwright.sync_api import expect

from demur import load
from demur.bundle.store import read_bundle, write_bundle
from support import tiny, tracks
from support.console import decision, exported, pick
from support.review import fresh, label_all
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
    blue = [each for each in sharp if each.label == "blue"]
    few_blue = [each for each in sharp if each.label != "blue"] + blue[:30]
    write_bundle(tracks.certified(read_bundle(tiny_bundle), few_blue), labels.with_name("lost"))
    fallen = shutil.copytree(sites_bundle, labels.with_name("fallen"))
    review = "--review", labels.with_name("cases.db"), "--audit-share", 1
    models = sites_bundle, series_bundle, labels, labels.with_name("lost"), fallen
    with serve(*models, *review) as running:
        # At one site, reviewers find that every accepted image is critical.
        for _ in range(30):
            running.predict(fresh(tiny.RED), model="fallen", source=SOUTH).raise_for_status()
        label_all(running.http, lambda _: "blue")
        yield running


@pytest.fixture
def visit(tab, served):
    def open_at(model=None):
        tab.goto(served.url)
        if model:
            tab.get_by_label("Model").select_option(model)
        return tab

    yield open_at
    tab.unroute_all(behavior="ignoreErrors")
    assert not tab.page_errors()


def test_the_call_stands_beside_the_decision_and_orders_the_table(page):
    pick(page, THREE)
    expect(page.locator("#tally")).to_have_text("3 images: 1 referred, 2 accepted; 1 urgent")
    page.get_by_role("button", name="Triage").click()
    expect(page.locator("td.triage")).to_have_text(["Urgent", "Unsure", "Clear"])
    decision(page).to_contain_text("Triage: Clear. It does not look like a critical class.")
    page.get_by_role("button", name="foreign.png").click()
    expect(page.locator("#decision .triage")).to_have_text(
        "Triage: Unsure. A critical class is neither ruled in nor out, so a person should look."
    )
    expect(page.locator("#promise")).to_contain_text("at most 10% of critical images are called")

    page.get_by_label("Model").select_option("bare")
    decision(page).to_contain_text("Refer")
    expect(page.locator("#workspace").get_by_text("Triage").filter(visible=True)).to_have_count(0)


def test_a_triage_that_cannot_clear_says_so_and_blames_no_image(visit):
    page = visit("lost")
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("Unsure. It is not certified to call any image clear, since")
    expect(page.locator("#other-promises")).to_have_text(
        "Triage has its own certificate: with 95% confidence, at most 5% of non-critical images "
        "are called urgent. It is not certified to call any image clear, so it never does."
    )


def name_site(page, site):
    page.get_by_label("Site of new images").select_option(label=site)


def test_no_site_is_assumed_and_each_has_its_own_promises(visit, sites_bundle):
    page, model = visit("sites"), load(sites_bundle)
    promise, triage = expect(page.locator("#guarantee")), expect(page.locator("#other-promises"))
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("Each site is certified apart, and this image has none.")
    decision(page).to_contain_text("Triage: Unsure. It makes no call without a site.")
    promise.to_contain_text("An image with no site is always referred.")
    triage.to_have_text("Triage calls an image with no site unsure.")
    assert set(page.locator("#risks small").all_inner_texts()) == {"needs a site"}

    name_site(page, SOUTH)
    assert "this image has none" in page.inner_text("#decision")
    page.get_by_role("button", name="Use it for the 1 image with no site").click()
    decision(page).to_contain_text("Accept")
    decision(page).to_contain_text(f"Triage at {SOUTH}: Clear.")
    own = model.predict(tiny.RED, channels="rgb", source=SOUTH).guarantee
    promise.to_contain_text(f"at most 5% of accepted images are misclassified at {SOUTH}.")
    promise.to_contain_text(f"accepted {own.accepted} groups and got {own.errors} wrong")
    triage.to_contain_text(f"Triage at {SOUTH} has its own certificate: with 95% confidence")

    name_site(page, SMALL)
    pick(page, {"red.png": tiny.RED})
    expect(page.get_by_role("alert")).to_have_text(
        f"1 image in the list now counts as from {SMALL}."
    )
    decision(page).to_contain_text("Unsure. It is not certified, so it makes no call.")
    promise.to_have_text(f"{SMALL} is not certified at 5%, so its images are referred.")
    triage.to_contain_text(f"not certified for single images at {SMALL}")
    expect(page.get_by_role("radio", name="5% not certified", exact=True)).to_be_checked()

    page.get_by_label("Model").select_option("series")  # which would refuse a site
    decision(page).to_contain_text("Accept")
    expect(page.locator("#site")).to_be_hidden()


def test_an_image_keeps_its_site_when_another_is_named(visit):
    page = visit("sites")
    name_site(page, NORTH)
    pick(page, {"north.png": tiny.RED})
    name_site(page, SOUTH)
    pick(page, {"south.png": tiny.RED})
    page.get_by_role("radio", name="10%").check()  # Both are asked about again.
    page.get_by_role("button", name="north.png").click()
    expect(page.locator("#file-site")).to_have_text(f"From {NORTH}")
    expect(page.locator("#guarantee")).to_contain_text(f"misclassified at {NORTH}.")
    with page.expect_request(f"**/predict?*source={NORTH}"):
        page.get_by_label("Blur", exact=True).fill("0.05")
    rows = {row[0]: row[15] for row in exported(page)[1:]}
    assert rows == {"north.png": NORTH, "south.png": f"'{SOUTH}"}
    assert set(page.locator("td.site").all_inner_texts()) == {NORTH, SOUTH}


def test_a_series_model_s_triage_is_not_passed_off_as_one_image_s(visit, series_bundle):
    promises = expect(visit("series").locator("#other-promises"))
    misses = load(series_bundle).info.series_triage.bounds["triage_misses"].level
    promises.to_contain_text("each image alone, so a clear image does not clear its series.")
    promises.to_contain_text("a series of up to 4 images. Its label is certified down to")
    promises.to_contain_text(f"at most {misses:.0%} of critical series are called clear")


def test_a_refuted_certificate_is_no_longer_promised(visit, served):
    page, monitor = visit("fallen"), served.http.get("/v1/models/fallen/monitor").json()
    warning = expect(page.locator("#refuted"))
    warning.to_contain_text("fallen is refuted: more than 5% of accepted images are misclassified")
    entries = page.locator("#monitor li")
    expect(entries).to_have_count(sum(map(len, [monitor["bounds"], *monitor["strata"].values()])))
    misses = entries.filter(has_text=SOUTH).filter(has_text="critical images are called clear")
    expect(misses).to_contain_text(
        "RefutedIt happened to 30 of 30 critical images with an audit label."
    )
    expect(page.get_by_role("link", name="Review")).to_have_attribute("href", "review")

    name_site(page, SOUTH)
    pick(page, {"red.png": tiny.RED})
    for risk in ("5%", "10%"):  # The second has no labels of its own.
        page.get_by_role("radio", name=re.compile(f"^{risk}")).check()
        decision(page).to_contain_text("Do not rely on this answer")
        decision(page).to_contain_text("Clear. Do not rely on this")
        assert "at most" not in page.inner_text("#promises")

    page.get_by_label("Model").select_option("sites")
    warning.to_be_hidden()
    expect(page.locator("#guarantee")).to_contain_text("at most 10%")


def test_a_refutation_arrives_by_itself_and_outlasts_an_outage_of_the_store(visit, served, tab):
    tab.clock.install()
    monitor, fallen = "**/monitor?*", served.http.get("/v1/models/fallen/monitor").json()
    page = visit()  # Choosing a model would start a reading that the jump in time cuts off.
    expect(page.locator("#monitor")).to_contain_text("Not settled yet")
    page.route(monitor, lambda route: route.fulfill(json=fallen))  # Its version is the same.
    page.clock.fast_forward(30_000)
    expect(page.locator("#refuted")).to_be_visible()
    page.route(monitor, lambda route: route.abort())
    page.clock.fast_forward(30_000)
    expect(page.locator("#monitor")).to_contain_text("may be out of date")
    expect(page.locator("#refuted")).to_be_visible()


def test_labels_that_are_not_certified_are_named(visit):
    page = visit("labels")
    pick(page, {"green.png": tiny.GREEN})
    decision(page).to_contain_text("Each label is certified apart.")
    expect(page.locator("#guarantee")).to_contain_text("always referred: green.")
    expect(page.locator("#site")).to_be_hidden()


def test_the_export_has_the_command_s_columns_for_triage_and_sites(
    visit, sites_bundle, demur, tmp_path
):
    page = visit("sites")
    name_site(page, SOUTH)
    pick(page, THREE)
    for name, image in THREE.items():
        (tmp_path / name).write_bytes(tiny.encode(image))
    printed = demur("predict", sites_bundle, tmp_path, "--source", SOUTH, "--csv").out
    (header, *rows), (own_header, *own) = exported(page), csv.reader(io.StringIO(printed))
    assert (header, header[13:16]) == (own_header, ["triage", "triage_score", "stratum"])
    assert [row[13:16:2] for row in sorted(rows)] == [row[13:16:2] for row in own]
    assert own[0][13:16:2] == ["urgent", f"'{SOUTH}"]

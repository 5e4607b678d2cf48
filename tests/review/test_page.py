"""The reviewer's page, in Chromium. Set DEMUR_SCREENSHOTS to a folder to keep pictures of it."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from demur.bundle.store import write_bundle
from demur.review import lookups
from demur.schema.manifest import Policy
from support import tiny
from support.browser import chromium
from support.bundles import variant
from support.console import MARKUP
from support.pictures import dicom
from support.review import Store
from support.server import serve

pytestmark = pytest.mark.slow
KEY = "clé"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("page") / "cases.db"


@pytest.fixture(scope="module")
def server(tiny_bundle, file):
    with serve(tiny_bundle, "--review", file, "--review-keys", KEY, "--no-console") as running:
        yield running


@pytest.fixture
def store(server, file, tiny_bundle):
    """The server's store, with no open case."""
    with Store(file, tiny_bundle) as opened:
        page = lookups.list_cases(opened.database, state="open", after=0, limit=1000)
        opened.label([case.id for case in page.cases], "other")
        yield opened


@pytest.fixture
def sign_in(browser, server, request):
    """Opens the page. A script error or a breach of its security policy fails the test."""
    pages = []

    def open_page(name="Ada", *, at=server, key=KEY):
        pages.append(page := browser.new_page(viewport={"width": 1200, "height": 800}))
        page.goto(f"{at.url}/review")
        page.get_by_label("Name").fill(name)
        if key:
            page.get_by_label("Review key").fill(key)
        page.keyboard.press("Enter")
        return page

    yield open_page
    for page in pages:
        if folder := os.environ.get("DEMUR_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}-{pages.index(page)}.png")
        faults = [each.text for each in page.console_messages() if "Security Policy" in each.text]
        faults += page.page_errors()
        page.close()
        assert not faults


def showing(page, id):
    expect(page.locator(f'#desk[aria-busy="false"] #case[data-id="{id}"] img')).to_be_visible()
    return page.keyboard


def history(store, id):
    return [(each.label, each.reviewer) for each in lookups.read_case(store.database, id).labels]


def test_one_key_labels_and_undo_and_skip_work(store, sign_in):
    first, second = store.add(count=2)
    (urgent,) = store.add(urgent=True)
    page = sign_in()
    showing(page, urgent).press("3")
    showing(page, first).press("u")
    showing(page, urgent).press("o")
    showing(page, first).press("s")
    showing(page, second).press("1")
    page.get_by_text("Go back to the 1 that you skipped").click()
    showing(page, first)
    page.get_by_role("button", name="green").click()
    expect(page.locator("#empty")).to_be_visible()
    assert history(store, urgent) == [("blue", "Ada"), (None, "Ada"), ("other", "Ada")]
    assert history(store, first) + history(store, second) == [("green", "Ada"), ("red", "Ada")]


def test_the_guess_waits_to_be_asked_for_and_never_shows_on_an_audit_case(store, sign_in):
    (referred,), (audit,) = store.add(), store.add(audit=True)
    page = sign_in()
    keyboard = showing(page, referred)
    expect(page.locator("#guess")).to_be_empty()
    keyboard.press("g")
    expect(page.locator("#guess")).to_contain_text("Not certified")
    other = sign_in("Bo")
    showing(other, audit).press("g")
    expect(other.locator("#reveal")).to_be_hidden()
    assert "%" not in other.locator("#choices").inner_text()


def test_two_reviewers_never_share_a_case_and_one_that_is_left_comes_back(store, sign_in):
    (id,) = store.add()
    showing(ada := sign_in(), id)
    expect((bo := sign_in("Bo")).locator("#empty")).to_be_visible()
    ada.goto("about:blank")
    showing(bo, id)


def test_a_reviewer_whose_case_was_taken_is_told(store, sign_in):
    taken, following = store.add(count=2)
    keyboard = showing(page := sign_in(), taken)
    store.labelling.label(taken, "green", reviewer="Bo")
    keyboard.press("1")
    showing(page, following)
    expect(page.get_by_role("alert")).to_contain_text("Your label was not saved")
    assert history(store, taken) == [("green", "Bo")]


def test_dicom_and_tiff_are_shown_and_zoom(store, sign_in):
    ramp = np.add.outer(np.arange(300), np.arange(400)).astype(np.uint16) * 90
    ids = [*store.add(tiny.encode(ramp, "TIFF")), *store.add(dicom(ramp))]
    page = sign_in()
    showing(page, ids[0]).press("1")
    keyboard, picture = showing(page, ids[1]), page.locator("#viewer img")
    assert picture.evaluate("each => [each.naturalWidth, each.naturalHeight]") == [400, 300]
    fitted = picture.bounding_box()["width"]
    keyboard.press("+")
    assert picture.bounding_box()["width"] == pytest.approx(1.5 * fitted, abs=2)


def test_users_text_stays_text(store, file, sign_in, tmp_path):
    write_bundle(variant(classes=MARKUP, policy=Policy(risk=0.05)), tmp_path / "<b>")
    with Store(file, tmp_path / "<b>") as marked:
        (id,) = marked.add(source=MARKUP[0])
    page = sign_in(MARKUP[0])
    showing(page, id).press("g")
    for name in MARKUP:
        expect(page.locator("#classes")).to_contain_text(name)
        expect(page.locator("#guess")).to_contain_text(name)
    assert page.locator("img").count() == 2


def test_a_wrong_key_shows_no_case(store, sign_in):
    store.add()
    page = sign_in(key="guess")
    expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    assert store.labelling.lease()


def test_a_dead_server_loses_no_label_among_10_000_cases(tiny_bundle, sign_in, tmp_path):
    flags = tiny_bundle, "--review", tmp_path / "cases.db"
    with Store(tmp_path / "cases.db", tiny_bundle) as store, ExitStack() as servers:
        (case,) = store.cases()
        ids = [f"{number:032x}" for number in range(10_000)]
        store.intake.add([case._replace(id=id) for id in ids])
        server = servers.enter_context(serve(*flags))
        keyboard = showing(page := sign_in(at=server, key=None), ids[0])
        expect(page.locator("#progress")).to_contain_text("10,000 waiting")
        server.kill()
        keyboard.press("2")
        expect(page.get_by_role("alert")).to_contain_text("not saved. The server cannot be reached")
        if folder := os.environ.get("DEMUR_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/dead-server.png")
        servers.enter_context(serve(*flags, "--port", server.port))
        showing(page, ids[0]).press("2")
        showing(page, ids[1])
        expect(page.get_by_role("alert")).to_be_hidden()
        assert history(store, ids[0]) == [("green", "Ada")]

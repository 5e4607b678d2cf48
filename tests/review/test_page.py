"""The reviewer's page, in Chromium. Its clock stands still, and moves only when a test says so."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from demur.review import lookups
from support import tiny
from support.browser import chromium
from support.console import MARKUP, places
from support.pictures import dicom, npy, png_16
from support.review import Store
from support.server import serve, wait_until

pytestmark = pytest.mark.slow
KEY = "clé"
DESKTOP, LAPTOP, PHONE = (1200, 800), (1366, 650), (360, 640)
GLANCE_MS, POLL_MS = 500, 2000
LABEL = "**/label"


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


@pytest.fixture(scope="module")
def shared_store(server, file, tiny_bundle):
    with Store(file, tiny_bundle) as opened:
        yield opened


@pytest.fixture
def store(shared_store):
    """The server's store, with no open case."""
    shared_store.label(shared_store.listed("open"), "other", reviewer="Sweeper")
    return shared_store


@pytest.fixture
def sign_in(browser, server):
    """Opens the page. A script error or a breach of its security policy fails the test."""
    pages = []

    def open_page(name="Ada", *, at=server, key=KEY, size=DESKTOP, path="/review"):
        pages.append(page := browser.new_page(viewport={"width": size[0], "height": size[1]}))
        page.clock.install(time=0)
        page.clock.pause_at(60)
        page.goto(at.url + path)
        page.get_by_label("Name").fill(name)
        if key:
            page.get_by_label("Review key").fill(key)
        page.keyboard.press("Enter")
        return page

    yield open_page
    for page in pages:
        faults = [each.text for each in page.console_messages() if "Security Policy" in each.text]
        faults += page.page_errors()
        page.unroute_all(behavior="ignoreErrors")
        page.close()
        assert not faults


def appears(page, id):
    expect(page.locator(f'#case[data-id="{id}"] img')).to_be_visible()


def showing(page, id):
    """Wait for the case, and look at it for long enough to label it."""
    appears(page, id)
    page.clock.run_for(GLANCE_MS)
    return page.keyboard


def history(store, id):
    return [(each.label, each.reviewer) for each in lookups.read_case(store.database, id).labels]


def add_with_classes(store, classes, count=1):
    """Cases of a model that has these classes."""
    cases = [*store.cases(count=count)]
    other = {"name": "<b>", "version": cases[0].id[:8], "classes": [*classes]}
    model = cases[0].model.model_copy(update=other)
    answer = cases[0].answer | {"probabilities": dict.fromkeys(classes, 1 / len(classes))}
    store.intake.add([case._replace(model=model, answer=answer) for case in cases])
    return [case.id for case in cases]


def button(page, name):
    return page.get_by_role("button", name=name)


def tap(page, name):
    """With no wait for the button to be ready."""
    (box,) = places(button(page, name))
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def alert(page):
    return expect(page.get_by_role("alert"))


def test_one_key_labels_and_undo_and_skip_work(store, sign_in):
    first, second = store.add(count=2)
    (urgent,) = store.add(call="urgent")
    page = sign_in(path="/review/")
    showing(page, urgent).press("3")
    appears(page, first)
    page.keyboard.press("u")  # at once
    showing(page, urgent).press("o")
    showing(page, first).press("s")
    showing(page, second).press("1")
    expect(page.locator("#empty")).to_be_visible()
    page.clock.run_for(GLANCE_MS)
    page.get_by_text("Go back to the 1 that you skipped").click()
    showing(page, first)
    button(page, "green").click()
    expect(page.locator("#empty")).to_be_visible()
    assert history(store, urgent) == [("blue", "Ada"), (None, "Ada"), ("other", "Ada")]
    assert history(store, first) + history(store, second) == [("green", "Ada"), ("red", "Ada")]


@pytest.mark.parametrize(
    "press",
    [
        lambda page: tap(page, "red"),
        lambda page: page.keyboard.press("1"),
        lambda page: tap(page, "Skip"),
    ],
    ids=["tap", "key", "skip"],
)
def test_quick_presses_do_nothing_to_a_case_that_was_not_seen(store, sign_in, press):
    first, second = store.add(count=2)
    showing(page := sign_in(), first)
    press(page)
    appears(page, second)
    for _ in range(6):
        page.clock.run_for(200)
        press(page)
    showing(page, second).press("2")
    expect(page.locator("#empty")).to_be_visible()
    assert history(store, second) == [("green", "Ada")]


def test_holding_enter_on_undo_or_tapping_it_twice_takes_back_one_label(store, sign_in):
    *ids, last = store.add(count=4)
    page = sign_in()
    for id in ids:
        showing(page, id).press("1")
    showing(page, last)
    button(page, "Undo").focus()
    page.keyboard.down("Enter")
    appears(page, ids[2])
    tap(page, "Undo")
    for _ in range(3):
        showing(page, ids[2]).down("Enter")  # It repeats.
    page.keyboard.up("Enter")
    showing(page, ids[2]).press("2")
    showing(page, last)
    assert [len(history(store, id)) for id in ids] == [1, 1, 3]


@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_no_button_moves_for_a_message_a_guess_or_the_next_case(store, sign_in, size):
    (urgent,), (following,) = store.add(call="urgent"), store.add()
    showing(page := sign_in("Adelaide " * 20, size=size), urgent)
    buttons = page.locator("#classes button, #moves button")
    before = places(buttons)
    page.route(LABEL, lambda route: route.fulfill(status=502), times=1)
    page.keyboard.press("g")
    tap(page, "red")
    alert(page).to_contain_text("keeps trying")
    assert places(buttons) == before
    page.clock.run_for(POLL_MS)
    showing(page, following)
    assert places(buttons) == before
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_a_lost_reply_is_not_called_a_lost_label_and_no_other_class_is_saved(store, sign_in):
    first, second = store.add(count=2)
    showing(page := sign_in(), first)
    page.route(LABEL, lambda route: (route.fetch(), route.abort()), times=1)
    tap(page, "red")
    alert(page).to_have_text(
        "Your label “red” is not confirmed. The server cannot be reached. The page keeps trying."
    )
    page.clock.run_for(GLANCE_MS)
    tap(page, "green")
    page.clock.run_for(POLL_MS)
    showing(page, second)
    alert(page).to_be_hidden()
    assert history(store, first) == [("red", "Ada")]
    expect(page.locator("#progress")).to_contain_text("1 labelled")


def test_an_urgent_case_whose_reply_was_lost_still_comes_next(store, sign_in):
    first, _ = store.add(count=2)
    keyboard = showing(page := sign_in(), first)
    (urgent,) = store.add(call="urgent")
    page.route("**/next", lambda route: (route.fetch(), route.abort()), times=1)
    keyboard.press("1")
    alert(page).to_contain_text("keeps trying")
    page.clock.run_for(POLL_MS)
    appears(page, urgent)


def test_a_stalled_server_is_named_within_seconds(store, sign_in):
    first, second = store.add(count=2)
    showing(page := sign_in(), first)
    held = []
    page.route(LABEL, lambda route: held.append(route))
    with page.expect_request(LABEL):
        page.keyboard.press("1")
    expect(page.locator("#last")).to_have_text("Saving…")
    page.clock.run_for(2000)
    alert(page).to_contain_text("slow to answer")
    held[0].continue_()
    showing(page, second)
    alert(page).to_be_hidden()


@pytest.mark.parametrize(("key", "verb"), [("1", "label"), ("s", "release"), ("u", "undo")])
def test_a_case_that_the_server_does_not_know_does_not_stop_the_page(store, sign_in, key, verb):
    first, second, third = store.add(count=3)
    showing(page := sign_in(), first).press("1")
    unknown = f"{page.url.removesuffix('review')}v1/review/cases/{'0' * 32}/{verb}"
    page.route(f"**/{verb}", lambda route: route.continue_(url=unknown), times=1)
    showing(page, second).press(key)
    if verb != "release":
        alert(page).to_contain_text("The server no longer has that case.")
    following = second if verb == "undo" else third
    showing(page, following).press("2")
    expect(page.locator("#last")).to_have_text("Labelled as green.")
    assert history(store, following) == [("green", "Ada")]


def test_a_slip_ten_cases_back_is_mended_alone_after_a_reload(store, sign_in):
    name = "علی\u200cرضا"  # noqa: RUF001 - Persian, with the joiner that its spelling needs.
    slip, *good, last = store.add(count=12)
    showing(page := sign_in(name), slip).press("3")
    for id in good:
        showing(page, id).press("1")
    showing(page, last)
    page.reload()
    page.get_by_label("Review key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_contain_text(f"11 labelled by {name}")
    page.clock.run_for(POLL_MS)
    showing(page, last)

    button(page, "Recent cases").click()
    expect(page.locator("#recent-cases bdi")).to_have_text(["red"] * 10 + ["blue"])
    page.keyboard.press("1")  # The case behind the list is not labelled.
    centre = "each => each.getContext('2d').getImageData(99, 99, 1, 1).data[0]"
    thumbnail = page.locator("#recent canvas").first
    assert wait_until(lambda: thumbnail.evaluate(centre)) == tiny.AMBIGUOUS[0, 0, 0]
    page.locator("#recent-cases button").last.click()
    showing(page, slip)
    expect(page.locator("#classes [aria-current=true]")).to_contain_text("blue")
    page.keyboard.press("2")
    expect(page.locator("#last")).to_have_text("Changed to green.")
    page.clock.run_for(POLL_MS)
    showing(page, last)
    assert history(store, slip) == [("blue", name), ("green", name)]
    assert [history(store, id) for id in (*good, last)] == [[("red", name)]] * 10 + [[]]


def test_the_count_of_labels_does_not_carry_into_another_store(store, sign_in):
    (first,) = store.add()
    showing(page := sign_in("Nina"), first).press("1")
    expect(page.locator("#progress")).to_contain_text("1 labelled by Nina in this tab")
    page.route("**/review/recent?*", lambda route: route.fulfill(json={"cases": []}))
    page.reload()
    page.get_by_label("Review key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_contain_text("0 labelled by Nina")


def test_undo_takes_back_a_change_and_brings_that_case_back(store, sign_in):
    first, second = store.add(count=2)
    showing(page := sign_in("Cy"), first).press("1")
    showing(page, second)
    button(page, "Recent cases").click()
    page.locator("#recent-cases button").click()
    showing(page, first).press("2")
    expect(page.locator("#last")).to_have_text("Changed to green.")
    page.clock.run_for(POLL_MS)
    showing(page, second).press("u")
    showing(page, first)
    expect(page.locator("#classes [aria-current=true]")).to_contain_text("red")
    expect(page.locator("#progress")).to_contain_text("1 labelled")
    assert [label for label, _ in history(store, first)] == ["red", "green", "red"]
    assert history(store, second) == []


def test_the_guess_waits_to_be_asked_for_and_never_shows_on_an_audit_case(store, sign_in):
    (referred,) = store.add(tiny.RED, call="unsure")
    page = sign_in()
    keyboard = showing(page, referred)
    expect(page.locator("#guess")).to_be_empty()
    keyboard.press("g")
    expect(page.locator("#guess")).to_contain_text(
        "The model accepted it as red. Why it came to you: triage says unsure."
    )
    (audit,) = store.add(audit=True, call="urgent")
    other = sign_in("Bo")
    showing(other, audit).press("g")
    expect(other.locator("#reveal")).to_be_hidden()
    expect(other.locator("#kind")).to_contain_text("Urgent")
    assert "%" not in other.locator("#choices").inner_text()


def test_maps_follow_the_guess_and_go_with_their_case(store, sign_in):
    (referred,) = store.add()
    keyboard = showing(page := sign_in(), referred)
    expect(page.locator("#explain")).to_be_hidden()
    keyboard.press("g")
    expect(page.locator("#guess")).to_contain_text("its selection score")
    expect(page.locator("#guess")).to_contain_text("The model did not accept its guess.")
    page.set_viewport_size({"width": 1280, "height": 650})
    button(page, "Show where it looked").click()
    expect(page.locator("#maps img").first).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_alt_text("Unfamiliar")).to_have_js_property("naturalWidth", 448)
    (audit,) = store.add(audit=True)
    keyboard.press("1")
    showing(page, audit).press("g")
    expect(page.locator("#maps")).to_be_empty()
    expect(page.locator("#explain")).to_be_hidden()


def test_two_reviewers_never_share_a_case_and_one_that_is_left_comes_back(store, sign_in):
    (id,) = store.add()
    showing(ada := sign_in(), id)
    expect((bo := sign_in("Bo")).locator("#empty")).to_be_visible()
    ada.goto("about:blank")
    bo.clock.resume()
    appears(bo, id)


def test_a_reviewer_whose_case_was_taken_is_told(store, sign_in):
    taken, following = store.add(count=2)
    keyboard = showing(page := sign_in(), taken)
    store.labelling.label(taken, "green", reviewer="Bo")
    keyboard.press("1")
    showing(page, following)
    alert(page).to_have_text("Your label was not saved. Another reviewer has taken that case.")
    assert history(store, taken) == [("green", "Bo")]


def test_dicom_and_tiff_are_shown_and_zoom(store, sign_in):
    ramp = np.add.outer(np.arange(300), np.arange(400)).astype(np.uint16) * 90
    ids = [*store.add(tiny.encode(ramp, "TIFF")), *store.add(dicom(ramp))]
    page = sign_in()
    showing(page, ids[0]).press("1")
    keyboard, picture = showing(page, ids[1]), page.locator("#viewer img")
    assert picture.evaluate("each => [each.naturalWidth, each.naturalHeight]") == [400, 300]
    expect(page.locator("#original")).to_be_hidden()
    fitted = picture.bounding_box()["width"]
    keyboard.press("+")
    assert picture.bounding_box()["width"] == pytest.approx(1.5 * fitted, abs=2)


def test_a_shrunk_picture_says_so_and_offers_the_original(store, sign_in):
    wide = tiny.encode(np.tile(tiny.AMBIGUOUS, (4, 512, 1)))
    (id,) = store.add(wide)
    showing(page := sign_in(), id)
    expect(page.locator("#original")).to_contain_text("from 8,192 × 64 to 4,096 × 32")  # noqa: RUF001
    shown = page.locator("#viewer img").bounding_box()["width"]
    expect(page.locator("#zoom")).to_have_text(f"{shown / 8192:.0%}")
    with page.expect_download() as download:
        button(page, "Save the original").click()
    assert Path(download.value.path()).read_bytes() == wide
    assert download.value.suggested_filename == f"case-{id}.png"


def test_a_picture_that_the_model_now_refuses_is_shown_and_labelled(store, sign_in):
    id = store.add_unread(npy(np.zeros((270, 320), np.uint8)))
    keyboard = showing(page := sign_in(), id)
    expect(page.locator("#original")).to_contain_text("The model now refuses this file")
    keyboard.press("1")
    wait_until(lambda: history(store, id))


def test_a_case_with_no_preview_is_labelled_once_its_file_is_saved(store, sign_in):
    id = store.add_unread(png_16(np.zeros((8, 8), np.uint16), size=(9000, 9000)))
    expect((page := sign_in()).locator("#original")).to_contain_text("in another program")
    page.clock.run_for(GLANCE_MS)
    expect(page.locator("#classes")).to_have_attribute("aria-disabled", "true")
    with page.expect_download():
        button(page, "Save the original").click()
    page.keyboard.press("1")
    wait_until(lambda: history(store, id))


@pytest.mark.parametrize(("size", "count"), [(LAPTOP, 7), (LAPTOP, 20), (LAPTOP, 90), (PHONE, 20)])
def test_no_class_hides_in_an_inner_scroll_area(store, sign_in, size, count):
    (id,) = add_with_classes(store, [f"cell kind {number:02}" for number in range(count)])
    showing(page := sign_in(size=size), id)
    inner = "all => all.filter((each) => each.scrollHeight > each.clientHeight + 1).length"
    assert page.locator("#choices, #classes").evaluate_all(inner) == 0
    if size == PHONE or count > 20:
        page.evaluate("scrollBy(0, 10000)")
    (last,), (footer,) = places(button(page, "None of these")), places(page.locator("footer"))
    assert last["bottom"] <= footer["top"]
    expect(page.locator("#viewer img")).to_be_in_viewport(ratio=0.9)


def test_escape_in_the_filter_brings_every_class_back(store, sign_in):
    (id,) = add_with_classes(store, [f"kind {number:02}" for number in range(15)])
    keyboard, shown = showing(page := sign_in(), id), page.locator("#classes button:visible")
    keyboard.type("/zz")
    expect(page.locator("#no-match")).to_be_visible()
    keyboard.press("Escape")
    expect(shown).to_have_count(16)
    keyboard.type("/14\n")
    expect(page.locator("#empty")).to_be_visible()
    assert history(store, id) == [("kind 14", "Ada")]


@pytest.mark.parametrize(
    ("classes", "meanings"),
    [
        ([*"cdefhijklm", "A", "B"], {"a": "A", "b": "B", "Shift+B": "B"}),
        (["A", "AB", "B", "O"], {"o": "O", "Shift+O": "other", "1": "AB"}),
        (["N", "S", "V"], {"s": "S"}),
        (["0 none", "1 mild", "CIN2", "10"], {"1": "1 mild", "2": "CIN2", "a": "10"}),
        (["Other", "red"], {"o": "Other", "1": "red"}),
        (["Other", "other", "red"], {"o": "other", "1": "Other"}),
    ],
)
def test_a_key_gives_the_class_that_it_seems_to(store, sign_in, classes, meanings):
    *ids, last = add_with_classes(store, classes, len(meanings) + 1)
    page = sign_in()
    for id, key in zip(ids, meanings, strict=True):
        showing(page, id).press(key)
    showing(page, last)
    assert [history(store, id)[0][0] for id in ids] == [*meanings.values()]
    keys = page.locator("#choices kbd, #moves kbd").all_inner_texts()
    assert len(set(keys)) == len(keys)
    has_other = "Other" in classes
    expect(page.locator("#classes button")).to_have_count(len(classes) + (not has_other))


def test_keys_work_by_their_place_on_cyrillic_persian_and_french_layouts(store, sign_in):
    presses = [("щ", "KeyO"), ("۲", "Digit2"), ("&", "Digit1"), ("ы", "KeyS")]
    ids, page = store.add(count=len(presses)), sign_in()
    devtools = page.context.new_cdp_session(page)
    for id, (key, code) in zip(ids, presses, strict=True):
        showing(page, id)
        devtools.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
    expect(page.locator("#last")).to_have_text("Skipped.")
    assert [history(store, id)[0][0] for id in ids[:3]] == ["other", "green", "red"]


def test_users_text_stays_text(store, sign_in):
    first, second = add_with_classes(store, MARKUP, 2)
    page = sign_in(MARKUP[0])
    showing(page, first).press("g")
    for name in MARKUP:
        expect(page.locator("#classes")).to_contain_text(name)
        expect(page.locator("#guess")).to_contain_text(name)
    button(page, MARKUP[2]).click()
    showing(page, second)
    button(page, "Recent cases").click()
    expect(page.locator("#recent-cases bdi")).to_have_text([MARKUP[2]])
    assert page.locator("img").count() == 2


def test_a_wrong_key_shows_no_case(store, sign_in):
    store.add()
    page = sign_in(key="guess")
    alert(page).to_contain_text("does not know that key")
    assert store.labelling.lease()


def test_a_refuted_certificate_shows_with_every_bound_and_gives_no_guess_away(store, sign_in):
    first, second = store.add(count=2)
    showing(page := sign_in(), first)
    expect(page.locator("#certificate")).to_have_text("Certificate")
    before = places(page.locator("#classes button"))
    store.label(store.add(tiny.RED, count=30, audit=True), "blue", reviewer="Bo")
    page.keyboard.press("1")
    showing(page, second)
    expect(page.locator("#refuted")).to_be_empty()  # It does not follow a label.

    page.clock.fast_forward(300_000)
    expect(page.locator("#refuted")).to_have_text(
        "The certificate of tiny is refuted: more than 5% of accepted images are misclassified, "
        "and more than 10% of critical images are accepted as safe, "
        "and more than 10% of critical images are called clear."
    )
    assert places(page.locator("#classes button")) == before
    button(page, "Certificate refuted").click()
    entries = page.locator("#monitor li")
    expect(entries).to_contain_text(
        [
            "accepted images are misclassifiedRefuted",
            "critical images are accepted as safeRefuted",
            "critical images are called clearRefuted",
            "non-critical images are called urgentNot settled yet",
        ]
    )
    assert "30" not in page.inner_text("#monitor")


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
        alert(page).to_contain_text("not confirmed. The server cannot be reached")
        servers.enter_context(serve(*flags, "--port", server.port))
        page.clock.run_for(POLL_MS)
        showing(page, ids[1])
        alert(page).to_be_hidden()
        assert history(store, ids[0]) == [("green", "Ada")]

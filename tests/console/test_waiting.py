"""The console before a slow, hung, dead or changed server."""

import pytest
from playwright.sync_api import expect

from support import tiny
from support.console import KEY, card, decision, pick

pytestmark = pytest.mark.slow

PREDICT = "**/predict?*"
PAIR = {"red.png": tiny.RED, "doubt.png": tiny.AMBIGUOUS}


def hold_replies(page):
    held = []
    page.route(PREDICT, lambda route: held.append(route))
    return held


def is_waiting(page):
    """Read once, with no retry: the old answer must be gone before the next frame."""
    return "Working" in page.inner_text("#decision") and not page.inner_text("#evidence")


def test_a_spoilt_picture_s_late_answer_never_lands_on_another_image(page):
    pick(page, PAIR)
    expect(page.locator("#tally")).to_contain_text("1 referred, 1 accepted")
    held = hold_replies(page)
    with page.expect_request(PREDICT):
        page.get_by_label("Blur", exact=True).fill("0.05")
    assert is_waiting(page)
    page.get_by_role("button", name="doubt.png").click()
    assert "Refer" in page.inner_text("#decision")
    for route in held:
        route.continue_()
    page.wait_for_timeout(200)
    assert "Refer" in page.inner_text("#decision")
    assert '"action": "refer"' in page.text_content("#json")


@pytest.mark.parametrize(
    "change",
    [
        lambda page: page.get_by_role("radio", name="10%").check(),
        lambda page: page.get_by_label("Model").select_option("bare"),
        lambda page: page.get_by_label("Model").select_option("x4"),
        lambda page: page.get_by_label("Noise").fill("1"),
        lambda page: page.locator("#samples button").first.click(),
    ],
    ids=["risk", "model", "task", "slider", "sample"],
)
def test_an_answer_goes_as_soon_as_its_pixels_or_terms_do(page, change):
    pick(page, {"red.png": tiny.RED})
    decision(page).to_contain_text("Accept")
    page.get_by_label("Blur", exact=True).fill("0.05")
    expect(card(page, "Probabilities")).to_be_visible()
    page.route("**/v1/models/*/*", lambda route: None)
    change(page)
    assert is_waiting(page)


def test_a_hung_server_is_noticed_and_the_notice_goes_when_it_answers(page):
    page.clock.install()
    held = hold_replies(page)
    with page.expect_request(PREDICT):
        pick(page, {"red.png": tiny.RED})
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("has not answered")
    held[0].continue_()
    decision(page).to_contain_text("Accept")
    expect(page.locator("#notice")).to_be_empty()


@pytest.mark.parametrize("button", ["Try again", "Retry failed"])
def test_rows_that_a_dead_server_failed_can_be_retried(page, button):
    page.route("**/v1/**", lambda route: route.abort())
    pick(page, PAIR)
    expect(page.locator("#tally")).to_contain_text("2 failed")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute_all()
    page.get_by_role("button", name=button).click()
    expect(page.locator("#tally")).to_have_text("2 images: 1 referred, 1 accepted")
    expect(page.locator("#notice")).to_be_empty()


def test_a_changed_key_brings_the_form_back_and_keeps_the_list(page):
    page.route(PREDICT, lambda route: route.continue_(headers={"X-API-Key": "withdrawn"}))
    pick(page, PAIR)
    expect(page.get_by_role("alert")).to_contain_text("no longer accepts the key")
    page.unroute_all()
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#tally")).to_have_text("2 images: 1 referred, 1 accepted")


def test_a_moved_file_is_not_blamed_on_the_server(page, tmp_path):
    (file := tmp_path / "red.png").write_bytes(tiny.encode(tiny.RED))
    page.locator("#files").set_input_files(file)
    decision(page).to_contain_text("Accept")
    file.rename(tmp_path / "moved.png")
    page.get_by_role("radio", name="10%").check()
    decision(page).to_contain_text("moved, changed or deleted")
    expect(page.locator("#notice")).to_be_empty()


def test_trying_again_during_an_outage_does_not_stop_the_page(page):
    page.route("**/v1/**", lambda route: route.abort())
    pick(page, PAIR)
    expect(page.locator("#tally")).to_contain_text("2 failed")
    with page.expect_event("requestfailed", lambda request: "predict" in request.url):
        page.get_by_role("button", name="Try again").click()
    expect(page.locator("#tally")).to_contain_text("2 failed")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute_all()
    pick(page, {"green.png": tiny.GREEN})
    expect(page.locator("#decision h2")).to_have_text("green")


def test_a_fresh_answer_ends_the_notice_of_an_outage(page):
    page.route(PREDICT, lambda route: route.abort(), times=1)
    page.locator("#samples button").first.click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.locator("#samples button").nth(1).click()
    expect(card(page, "Probabilities")).to_be_visible()
    expect(page.locator("#banner")).to_be_hidden()


def test_adding_images_does_not_hide_that_the_server_hangs(page):
    page.clock.install()
    hold_replies(page)
    with page.expect_request(PREDICT):
        pick(page, {"green.png": tiny.GREEN})
    page.clock.fast_forward(5000)
    pick(page, PAIR)
    expect(page.locator("#tally")).to_have_text("3 images: 3 waiting")
    assert "has not answered" in page.inner_text("#notice")

"""The list of many images."""

import pytest
from playwright.sync_api import expect

from support import tiny
from support.console import KEY, decision, drop, exported, pick

pytestmark = pytest.mark.slow

THREE = {"a.bmp": tiny.RED, "b.bmp": tiny.DARK, "c.bmp": tiny.AMBIGUOUS}
# Times the same files through bare requests, four at a time, and then through the page.
RACE = """async ([bytes, count, key]) => {
    const file = (_, i) => new File([new Uint8Array(bytes[i % bytes.length])], `${i}.png`);
    const files = Array.from({ length: count }, file);
    const headers = { "X-API-Key": String.fromCharCode(...new TextEncoder().encode(key)) };
    const post = (body) => fetch("v1/models/fashion/predict", { method: "POST", body, headers });
    const left = [...files], began = performance.now();
    await Promise.all([1, 2, 3, 4].map(async () => {
        while (left.length) await (await post(left.pop())).json();
    }));
    const alone = performance.now() - began, dataTransfer = new DataTransfer();
    for (const each of files) dataTransfer.items.add(each);
    const dropped = performance.now(), tally = document.getElementById("tally");
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    while (!/images/.test(tally.textContent) || /^0|waiting/.test(tally.textContent))
        await new Promise((resume) => setTimeout(resume, 50));
    return [alone, performance.now() - dropped];
}"""


def test_a_full_table_takes_at_most_twice_as_long_as_its_requests(page):
    images = [list(tiny.encode(each)) for each in THREE.values()]
    alone, in_the_page = page.evaluate(RACE, [images, 2000, KEY])
    print(f"requests alone: {alone:.0f} ms; in the page: {in_the_page:.0f} ms")
    expect(page.locator("#tally")).to_contain_text("666 referred, 667 to retake, 667 accepted")
    assert in_the_page < 2 * alone


def test_a_click_is_not_lost_to_answers_that_arrive_during_it(page):
    held = []
    page.route("**/predict?*", lambda route: held.append(route))
    pick(page, THREE)
    page.locator("tbody tr").last.locator("td").first.hover()
    page.mouse.down()
    for route in held:
        route.continue_()
    decision(page).to_contain_text("Accept")
    page.wait_for_timeout(500)
    page.mouse.up()
    expect(page.locator("#file-name")).to_have_text("c.bmp")


def test_a_file_chosen_twice_is_listed_once_but_a_namesake_is_kept(page):
    files = {name: tiny.encode(image, "BMP") for name, image in THREE.items()}
    pick(page, files)
    pick(page, files)
    expect(page.get_by_role("alert")).to_have_text("3 of these are in the list already.")
    expect(page.locator("tbody tr")).to_have_count(3)
    pick(page, {"a.bmp": tiny.encode(tiny.GREEN, "BMP")})  # The same name and size.
    expect(page.locator("#decision h2")).to_have_text("green")
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.locator("#file-name")).to_have_text("a.bmp (2)")
    expect(page.get_by_role("button", name="a.bmp (2)")).to_be_visible()
    rows = {row[0]: row[2] for row in exported(page)}
    assert (rows["a.bmp"], rows["a.bmp (2)"]) == ("red", "green")


def test_the_rows_are_one_tab_stop_and_arrows_move_among_them(page):
    pick(page, THREE)
    expect(page.locator("tbody th")).to_have_text(["c.bmp", "b.bmp", "a.bmp"])
    page.locator("thead button").last.focus()
    page.keyboard.press("Tab")
    for key, name in (("ArrowUp", "b.bmp"), ("End", "a.bmp"), ("Home", "c.bmp")):
        page.keyboard.press(key)
        expect(page.locator("#file-name")).to_have_text(name)
    page.keyboard.press("Tab")
    expect(page.locator("tbody :focus")).to_have_count(0)


def test_a_long_name_and_a_long_cause_can_be_read_whole(page):
    name = "a very long name " * 12 + "end.png"
    pick(page, {name: b"no image", "red.png": tiny.RED})
    cause = page.locator("tbody tr").first.locator("td.detail").first
    expect(cause).to_contain_text("not an image")
    assert cause.get_attribute("title") == cause.text_content() == page.inner_text("#decision p")
    is_whole = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    expect(page.locator("#file-name")).to_have_text(name)
    assert page.locator("#file-name").evaluate(is_whole)


def test_long_paths_that_differ_only_in_a_folder_are_shown_whole(page, tmp_path):
    tray = tmp_path / ("a long folder " * 6 + "name")
    for folder, image in {"a": tiny.RED, "b": tiny.GREEN}.items():
        (tray / folder).mkdir(parents=True)
        (tray / folder / "1.png").write_bytes(tiny.encode(image))
    drop(page, tray)
    expect(page.locator("#tally")).to_have_text("2 images: 2 accepted")
    names = page.locator("tbody th button")
    assert sorted(names.all_inner_texts()) == [f"{tray.name}/{each}/1.png" for each in "ab"]
    assert names.evaluate_all("all => all.every((each) => each.scrollWidth <= each.clientWidth)")


@pytest.mark.parametrize("width", [320, 1200])
def test_urgent_rows_lead_and_are_in_sight_after_any_sorting(page, width):
    page.set_viewport_size({"width": width, "height": 1000})
    pick(page, {f"{n}.png": tiny.AMBIGUOUS for n in range(20)} | {"blue.png": tiny.BLUE})
    expect(page.locator("#tally")).to_have_text("21 images: 20 referred, 1 accepted; 1 urgent")
    call = expect(page.locator("tbody .call.urgent"))
    call.to_be_in_viewport(ratio=1)
    assert page.locator("td.triage").first.evaluate("each => each.scrollWidth <= each.clientWidth")
    page.locator(".scroller").evaluate("each => each.scrollBy(0, 10000)")
    call.not_to_be_in_viewport()
    page.get_by_role("button", name="Triage").click()
    call.to_be_in_viewport(ratio=1)


def test_answers_that_were_not_exported_are_not_dropped_without_asking(page):
    pick(page, THREE)
    expect(page.locator("#export")).to_be_enabled()
    asked = []

    def refuse(dialog):
        asked.append(dialog.type)
        dialog.dismiss()

    page.on("dialog", refuse)
    try:
        page.get_by_role("button", name="Clear", exact=True).click()
        with page.expect_event("dialog"):
            page.evaluate("setTimeout(() => location.reload())")
        expect(page.locator("tbody tr")).to_have_count(3)
        exported(page)
        page.reload()
    finally:
        page.remove_listener("dialog", refuse)
    assert asked == ["confirm", "beforeunload"]
